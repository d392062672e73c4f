#!/usr/bin/env bash
# Times a compressed all-reduce beside the plain one, on pretend hosts. Needs root and Open MPI.
#
#   [HOSTS=4] [RATE=1gbit] benchmarks/compression.sh PATH_OF_TUTTI [BENCH_OPTION...]
set -euo pipefail
tutti=$(realpath "${1:?Name the tutti program, such as build/release/bin/tutti}")
shift
hosts=${HOSTS:-4}
cluster=$(dirname "$(realpath "$0")")/../tests/tools/netns-cluster
(($# > 0)) || set -- --sizes 16M -n 2 -w 1 --rounds 9 --placement out

for format in bfloat16 int8; do
  echo "== $format"
  "$cluster" --hosts "$hosts" --rate "${RATE:-1gbit}" \
    mpirun -n "$hosts" "$tutti" bench --compress $format --compare plain --brief "$@"
done
