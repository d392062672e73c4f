#!/usr/bin/env bash
# Usage: demo_test.sh TUTTI BENCH_ONLY_TUTTI
# The demo's cut-down command runs, and its preset builds nothing more than it runs, with the data path fully optimised.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() { echo "FAILED: $*" >&2; exit 1; }

said=$(TUTTI_SOCKET_IFNAME=lo "$1" run --launcher local -n 2 "$2" bench --sizes 12 --iters 2 --rounds 1 --brief)
[[ $said == *"Wrong elements: 0 OK"* ]] || fail "the benchmark said: $said"

cmake --preset demo -B "$work" >/dev/null
commands=$(ninja -C "$work" -t commands fashion_mnist tutti_bench_only | sed "s|$PWD/||g")
if grep -E -- ' -c (bindings|plugins|tests)/|tutti_(report|run)\.dir|kernels\.cu' <<<"$commands"; then
  fail "the demo builds the above, which it does not run."
fi
for source in unity_{api,call,engine,health,link}_cxx.cxx engine/select.cpp cpu/{copy,reduce}.cpp \
  bench/{measure,mpi_contender,tutti_contender}.cpp; do
  command=$(grep -- " -c .*/$source\$" <<<"$commands") || fail "the demo does not compile $source."
  level=$(grep -oE -- ' -O\w+' <<<"$command" | tail -n 1)
  [[ $level == " -O"[23] ]] || fail "$source is compiled with$level."
  [[ $command != *inline-unit-growth*cmake_pch* ]] || fail "a precompiled header would undo the inlining limit of $source."
done
# No other build joins these folders, so a name that two of them define would show only here.
command=$(ninja -C "$work" -t commands tutti_objects_untimed | grep -F tutti_objects_untimed.dir)
(cd "$work" && eval "$command -fsyntax-only")
