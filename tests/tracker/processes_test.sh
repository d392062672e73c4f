#!/usr/bin/env bash
# Processes that meet as under torchrun, on two pretend hosts that nothing outside can reach.
# Usage: processes_test.sh EXAMPLE_ALL_REDUCE
set -euo pipefail
program=$1
cluster=$(realpath "$(dirname "$0")/../tools/netns-cluster")

if [[ -z ${NETNS_CLUSTER:-} ]]; then
  if ! command -v ss >/dev/null || ! unshare --net --pid --fork --mount-proc true 2>/dev/null; then
    echo "Skipped: pretend hosts need iproute2, and root with network namespaces."
    exit 77
  fi
  exec "$cluster" --hosts 2 "$(realpath "$0")" "$@"
fi

cd "$NETNS_CLUSTER"
export HOME=$PWD MASTER_ADDR=node0 MASTER_PORT=29500 WORLD_SIZE=3 TUTTI_TIMEOUT=60 ASAN_OPTIONS=detect_leaks=0
declare -A pid

fail() { echo "FAILED: $*" >&2; tail -n 20 ./*.log >&2; exit 1; }
expect() { grep -q "$2" "$1.log" || fail "rank $1 did not say: $2"; }

# Rank 0 is on the first host, and the others on the second.
start() {
  for rank in "$@"; do
    "$cluster" --on "node$((rank > 0))" "RANK=$rank exec $(printf %q "$program")" >"$rank.log" 2>&1 &
    pid[$rank]=$!
  done
}

# The tracker has then had more than the handshake's 60 bytes from the second host.
wait_until_rank_1_has_joined() {
  for ((i = 0; i < 3000; i++)); do
    [[ $(ss -Hti 'sport = :29601 and dst 10.77.0.2') =~ bytes_received:([0-9]+) ]] && ((BASH_REMATCH[1] > 60)) && return
    sleep 0.01
  done
  fail "rank 1 did not join."
}

echo "Ranks meet across hosts that share a key file."
start 2 1 0
wait
for rank in 0 1 2; do expect "$rank" "rank $rank of 3: the sum is 6"; done
[[ -s .tutti/key ]] || fail "there is no key file."
rm -r .tutti

echo "With a secret they need no key file, and the log does not show it."
TUTTI_SECRET=sesame TUTTI_DEBUG=debug start 2 1 0
wait
for rank in 0 1 2; do expect "$rank" "the sum is 6"; done
if grep sesame ./*.log; then fail "the log holds the lines above."; fi
[[ ! -e .tutti ]] || fail "a key file was made."

ulimit -c 0
echo "The tracker is killed."
start 0 1
wait_until_rank_1_has_joined
kill -KILL "${pid[0]}"
wait 2>/dev/null
expect 1 "lost the tracker"

echo "A worker is killed, and one that comes later hears of it too."
start 0 1
wait_until_rank_1_has_joined
kill -KILL "${pid[1]}"
wait "${pid[1]}" 2>/dev/null || true
start 2
wait 2>/dev/null
for rank in 0 2; do expect "$rank" "rank 1 (pid ${pid[1]} on node1) vanished during init"; done
