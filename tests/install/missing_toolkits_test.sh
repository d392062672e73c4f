#!/usr/bin/env bash
# Usage: missing_toolkits_test.sh
# A build without the optional toolkits configures, says what it leaves out, and needs none of it. `./dev matrix` also
# builds and runs such trees.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() { echo "FAILED: $*" >&2; exit 1; }

said=$(cmake -S . -B "$work" -G Ninja -DTUTTI_BUILD_TESTS=ON -DCMAKE_DISABLE_FIND_PACKAGE_{CUDAToolkit,MPI,Python}=ON \
  -DTUTTI_HIPCC=OFF -DUCX_INCLUDE_DIR=OFF -DIBVERBS_LIBRARY=OFF)
for part in "CUDA module" "HIP module" "ucx plugin" "ib plugin" "MPI bootstrap" "Python package"; do
  [[ $said == *"the $part is left out"* ]] || fail "configure does not say that the $part is left out: $said"
done
commands=$(ninja -C "$work" -t commands)
[[ $commands == *libtutti-net-socket.so* ]] || fail "the socket plugin is not built."
if grep -oE -- '-l(mpi|ibverbs|ucp|cudart|amdhip64)\b|lib(mpi|ibverbs|ucp|amdhip64)\.so|bin/(nvcc|hipcc)' <<<"$commands"; then
  fail "the build needs the above."
fi
