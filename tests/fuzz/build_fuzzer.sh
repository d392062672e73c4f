#!/usr/bin/env bash
# Builds the fuzzer with clang, whatever compiles the rest. Without libFuzzer it builds nothing.
# Usage: build_fuzzer.sh WORK_FOLDER
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
mkdir -p "$1"
cd "$1"
if ! echo 'extern "C" int LLVMFuzzerTestOneInput(const char*, long) { return 0; }' |
  clang++ -x c++ -fsanitize=fuzzer,address - -o probe 2>/dev/null; then
  echo "$PWD/parsers:" >parsers.d
  exit
fi

# One translation unit compiles in a fraction of the time.
for source in "$root"/tests/fuzz/parsers.cpp \
  "$root"/runtime/peers/{connection,encrypted_stream,endpoints,handshake,rank_table,sockets}.cpp \
  "$root"/runtime/bootstrap/tracker_meeting.cpp \
  "$root"/runtime/link/in_network/reducer_wire.cpp "$root"/launcher/reducer/served_rail.cpp \
  "$root"/runtime/health/{call_text,disagreement,report,wait_graph}.cpp \
  "$root"/runtime/support/{cipher,error,fork,mapping,secret,text}.cpp "$root"/runtime/topology/interfaces.cpp; do
  echo "#include \"$source\""
done >all.cpp
clang++ -std=c++20 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -I "$root/runtime" \
  -I "$root/runtime/include" -I "$root/kernels" "$PWD/all.cpp" -lfmt -lsodium -o "$PWD/parsers" -MMD -MF parsers.d
