#!/usr/bin/env bash
# Usage: symbols_test.sh LIBRARY COMMAND HEADER
# The library exports the header's functions and only tutti_* names. Neither file needs an optional toolkit.
set -euo pipefail
library=$1 command=$2 header=$3

fail() { echo "FAILED: $*" >&2; exit 1; }

exported=$(nm -D --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }')
if grep -v '^tutti_' <<<"$exported"; then fail "$library exports the symbols above."; fi

declared=$(sed -nE 's/^TUTTI_API .*[ *](tutti_[a-z_]+)\(.*/\1/p' "$header")
[[ $declared == *tutti_all_reduce* ]] || fail "no functions were found in $header."
if grep -vxF "$exported" <<<"$declared"; then fail "$library lacks the functions above."; fi

for file in "$library" "$command"; do
  needed=$(ldd "$file" | awk '{ print $1 }')
  if grep -E '^lib(mpi|open-pal|pmix|cuda|nv|amdhip|hip|hsa|uc[mpst]|ibverbs|rdmacm)' <<<"$needed"; then
    fail "$file needs the libraries above, which belong in modules."
  fi
done
