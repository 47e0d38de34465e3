#!/bin/bash
# usage: tools/sanitize.sh address,undefined|thread
#
# Builds the unit tests with clang and these sanitizers, and runs them.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
sanitizers=${1:?usage: tools/sanitize.sh address,undefined|thread}
build=build/sanitize-${sanitizers%%,*}

tools/packages.sh build test lint
cmake -S . -B "$build" -G Ninja -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DXSYNC_WERROR=ON \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 -DCMAKE_CXX_FLAGS_RELWITHDEBINFO='-O1 -g1' \
  -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld-19 -DXSYNC_SANITIZE="$sanitizers" >/dev/null
ninja -C "$build" -j "$(nproc)" --quiet unit_tests
ctest --test-dir "$build" --parallel "$(nproc)" --timeout 600 --output-on-failure
