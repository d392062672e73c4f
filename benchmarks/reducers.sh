#!/usr/bin/env bash
# Times an all-reduce on pretend hosts, as a ring and through reducers on hosts of their own. Needs root and Open MPI.
#
#   [RANKS=4] [REDUCERS=4] [RATE=1gbit] benchmarks/reducers.sh PATH_OF_TUTTI [BENCH_OPTION...]
set -euo pipefail
tutti=$(realpath "${1:?Name the tutti program, such as build/release/bin/tutti}")
shift
ranks=${RANKS:-4} reducers=${REDUCERS:-4}
cluster=$(dirname "$(realpath "$0")")/../tests/tools/netns-cluster
if [[ -z ${NETNS_CLUSTER:-} ]]; then
  exec "$cluster" --hosts $((ranks + reducers)) --rate "${RATE:-1gbit}" "$(realpath "$0")" "$tutti" "$@"
fi
(($# > 0)) || set -- -b 16M -e 16M -n 2 -w 1 --rounds 5 --placement out

# The reducers end with the cluster.
export TUTTI_SECRET=$RANDOM$RANDOM$RANDOM
addresses=
for ((host = ranks; host < ranks + reducers; host++)); do
  read -r line < <("$cluster" --on "node$host" "exec $(printf %q "$tutti") reducer")
  addresses+=${addresses:+,}${line#TUTTI_REDUCERS=}
done

for algorithm in ring in_network; do
  echo "== $algorithm"
  mpirun -n "$ranks" -x TUTTI_SECRET -x TUTTI_ALGO=$algorithm -x TUTTI_REDUCERS="$addresses" \
    "$tutti" bench all_reduce --brief "$@"
done
