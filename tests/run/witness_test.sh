#!/usr/bin/env bash
# `tutti run` as the witness of a death on another pretend host.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
command -v mpirun >/dev/null || skip "mpirun is missing. Install openmpi-bin."
on_pretend_hosts 3 "$2"
export STOP_FILE=$work/stop TUTTI_NET_PLUGIN=socket TUTTI_SOCKET_IFNAME=eth0
run=("$tutti" run --launcher mpirun -x ASAN_OPTIONS)

case_rank_1_outlives_rank_0() {
  in_background "${run[@]}" --hosts node0,node1 --respawn 2 "$build/bin/grow_worker"
  local death
  # The second is in the grown world, whose rank 0 is the survivor of the first.
  for death in 1 2; do
    await $((2 * death)) ' runs as '
    kill -KILL "$(sed -nE 's/^rank 0 runs as ([0-9]+) .*/\1/p' "$log" | tail -n 1)"
  done
  await 6 ' runs as '
  touch "$STOP_FILE"
  job_exits 0
  expect 2 'has the undisturbed result'
}

case_one_rank_outlives_two_hosts() {
  in_background "${run[@]}" --hosts node0,node1,node2 --survive "$worker" shrink
  await 3 runs
  kill -STOP "$(pid_of 0)" "$(pid_of 1)"
  kill -KILL "$(pid_of 0)" "$(pid_of 1)"
  await 1 'rank 2 (goes on|stops)'
  expect 1 'rank 2 goes on with 1'
}

# Rank 0 goes on alone and dies. All that reaches rank 1 of this is the launcher's report.
slow_rank_that_was_left_out_does_not_outlive_the_winner() {
  nft list tables >/dev/null 2>&1 || skip "nft is missing, or this kernel has no nf_tables."
  TUTTI_TIMEOUT=3 TUTTI_PORT_RANGE=31000-31099 \
    in_background "${run[@]}" --hosts node0,node1 --survive "$worker" shrink-and-die
  await 2 runs
  kill -STOP "$(pid_of 1)"
  nft 'add table ip faults; add chain ip faults output { type filter hook output priority 0; };
    add rule ip faults output tcp dport 31000-31099 drop; add rule ip faults output tcp sport 31000-31099 drop'
  await 1 'rank 0 goes on with 1'
  await 1 'rank 0 on node0 was killed'
  nft delete table ip faults
  kill -CONT "$(pid_of 1)"
  await 1 'rank 1 (goes on|stops)'
  expect 1 'rank 1 stops: .*majority'
}

if [[ $2 == slow_* ]]; then "$2"; else "case_$2"; fi
