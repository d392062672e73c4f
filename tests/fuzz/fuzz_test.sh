#!/usr/bin/env bash
# Runs the fuzzer from a fixed seed.
# Usage: fuzz_test.sh WORK_FOLDER [RUNS]
set -euo pipefail
cd "$1"
if [[ ! -x parsers ]]; then
  echo "Skipped: clang with libFuzzer was missing in the build. Install clang and libclang-rt-dev."
  exit 77
fi
./parsers -seed=1 -runs="${2:-10000}" -max_len=256 -len_control=0 -verbosity=0 -print_final_stats=1
