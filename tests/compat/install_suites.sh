#!/bin/bash
# Builds pjdfstest and fsx with cargo, into the build directory. The tests themselves have no network.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/../..
suites=${XSYNC_BUILD:-$root/build}/suites

if [[ -x $suites/bin/pjdfstest && -x $suites/bin/fsx ]]; then
  exit 0
fi
if ! command -v cargo >/dev/null; then
  echo "pjdfstest and fsx need cargo with Rust 1.85 or later: install it with rustup" >&2
  exit 4
fi
cargo install --locked --debug --root "$suites" pjdfstest@0.2.2 fsx@0.3.2
