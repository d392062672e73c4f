#!/usr/bin/env bash
# Usage: symbols_test.sh HEADER REAL_LIBRARY LIBRARY...
# Each library exports every function of nccl.h and of the real library (which need not exist), and only such names.
# It needs no GPU runtime, and finds libtutti by itself.
set -euo pipefail
header=$1 real=$2

fail() { echo "FAILED: $*" >&2; exit 1; }
exports_of() { nm -D --defined-only "$1" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }'; }

wanted=$(sed -nE 's/^(ncclResult_t|const char\*|void) +(p?nccl[A-Za-z0-9]+)\(.*/\2/p' "$header")
[[ $wanted == *pncclAllReduce* ]] || fail "no functions were found in $header."
if [[ -f $real ]]; then wanted+=$'\n'$(exports_of "$real" | grep -E '^p?nccl'); fi

for library in "${@:3}"; do
  exported=$(exports_of "$library")
  if grep -vE '^p?(nccl|msccl)[A-Z]' <<<"$exported"; then fail "$library exports the symbols above."; fi
  if grep -vxF "$exported" <<<"$wanted"; then fail "$library lacks the functions above."; fi
  needed=$(env -u LD_LIBRARY_PATH ldd "$library")
  if grep -E 'not found|lib(cuda|nv|amdhip|hip|hsa)[^/]* =>' <<<"$needed"; then fail "$library needs the above."; fi
done
