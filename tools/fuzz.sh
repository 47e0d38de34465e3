#!/bin/bash
# usage: tools/fuzz.sh [SECONDS [NAME...]]
#
# Runs each named fuzzer in tests/fuzz, or all of them, for SECONDS (60) under ASan and UBSan. The corpus starts from
# tests/fuzz/seeds.py and grows from run to run in build/fuzz/corpus, and an input that fails is left in
# build/fuzz.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
seconds=${1:-60}
names=("${@:2}")
build=build/fuzz
((${#names[@]} > 0)) || mapfile -t names < <(basename -s _fuzzer.cc tests/fuzz/*_fuzzer.cc)

tools/packages.sh build test lint
cmake -S . -B "$build" -G Ninja -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_CXX_FLAGS_RELWITHDEBINFO="-O1 -g1" -DXSYNC_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
/usr/bin/python3 tests/fuzz/seeds.py "$build/corpus"
for name in "${names[@]}"; do
  cmake --build "$build" --parallel "$(nproc)" --target "${name}_fuzzer"
  "$build/bin/${name}_fuzzer" -max_total_time="$seconds" -artifact_prefix="$build/$name-" -verbosity=0 \
    -print_final_stats=1 "$build/corpus/$name"
done
