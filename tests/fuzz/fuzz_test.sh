#!/usr/bin/env bash
# Builds the fuzzer with clang, whatever compiles the rest, and runs it from a fixed seed.
# Usage: fuzz_test.sh WORK_FOLDER [RUNS]
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
mkdir -p "$1"
cd "$1"
if ! echo 'extern "C" int LLVMFuzzerTestOneInput(const char*, long) { return 0; }' |
  clang++ -x c++ -fsanitize=fuzzer,address - -o probe 2>/dev/null; then
  echo "Skipped: clang with libFuzzer is missing. Install clang and libclang-rt-dev."
  exit 77
fi

# One translation unit compiles in a fraction of the time.
for source in "$root"/tests/fuzz/parsers.cpp "$root"/runtime/control/{connection,handshake,sockets}.cpp \
  "$root"/runtime/bootstrap/tracker_{address,meeting}.cpp \
  "$root"/runtime/health/{call_text,disagreement,report,wait_graph}.cpp \
  "$root"/runtime/support/{error,fork,mapping,secret,text}.cpp "$root"/runtime/topology/interfaces.cpp; do
  echo "#include \"$source\""
done >all.cpp
clang++ -std=c++20 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -I "$root/runtime" \
  -I "$root/runtime/include" -I "$root/kernels" all.cpp -lfmt -lsodium -o parsers
./parsers -seed=1 -runs="${2:-30000}" -max_len=256 -len_control=0 -verbosity=0 -print_final_stats=1
