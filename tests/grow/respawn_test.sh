#!/usr/bin/env bash
# Ranks that die and are replaced, as processes: under `tutti run --respawn`, and around `tutti tracker`.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
export STOP_FILE=$work/stop TUTTI_SOCKET_IFNAME=lo TUTTI_TIMEOUT=60
worker=$build/bin/grow_worker
survive=$build/bin/example_survive
run=("$tutti" run --launcher local)

pid_of_rank() { sed -nE "s/^rank $1 runs as ([0-9]+) .*/\1/p" "$log" | tail -n 1; }
weights() { sed -nE 's/.* finished with 4 ranks: .* exactly //p' <<<"$output" | sort | uniq -c; }

# lose SIZE DEATHS SECONDS: kills the ranks of a running job in turn, and prints each time until all ran again.
lose() {
  local death killed_at
  await "$1" ' runs as '
  for ((death = 1; death <= $2; ++death)); do
    sleep "$3"
    killed_at=${EPOCHREALTIME/./}
    kill -KILL "$(pid_of_rank $((death * 5 % $1)))"
    await $(($1 * (death + 1))) ' runs as '
    echo $((($(sed -nE 's/.* runs as [0-9]+ at ([0-9]+) .*/\1/p' "$log" | tail -n 1) - killed_at) / 1000))
  done
}

ends_undisturbed() {
  touch "$STOP_FILE"
  job_exits 0
  expect "$1" 'has the undisturbed result'
}

case_example_ends_with_the_weights_of_an_undisturbed_run() {
  exits 0 "${run[@]}" -n 4 "$survive" 9
  local undisturbed victims
  undisturbed=$(weights)
  [[ $undisturbed =~ ^\ +4\ 0x ]] || fail "the ranks' weights differ"
  for victims in 0 '3 1'; do
    read -ra victims <<<"$victims"
    exits 0 "${run[@]}" -n 4 --respawn 2 "$survive" "${victims[@]}"
    expect ${#victims[@]} 'was killed by signal 9 .* Starting replacement [12] of 2'
    [[ $(weights) == "$undisturbed" ]] || fail "the weights are not $undisturbed"
  done
}

case_job_ends_when_no_replacement_is_left() {
  in_background "${run[@]}" -n 3 --respawn 1 "$worker"
  lose 3 1 0 >/dev/null
  kill -KILL "$(pid_of_rank 0)"
  job_exits 137
  expect 1 'Starting replacement'
  expect 1 'is not replaced: no replacement is left'
  # The others go on with fewer.
  exits 137 "${run[@]}" -n 4 --respawn 1 --survive "$survive" 3 1
  expect 3 'finished with 3 ranks'
}

case_programs_that_take_no_replacement_end() {
  exits 3 "${run[@]}" -n 2 --respawn 5 sh -c 'exit 3'
  expect 0 'Starting replacement'
  exits 1 env TUTTI_JOIN=127.0.0.1:1 "$build/bin/job_worker" world
  expect 1 'Call tutti_join in place of tutti_init'
  in_background "${run[@]}" -n 2 --respawn 5 sh -c 'echo started; "$0" never-grow || exit $((${#TUTTI_JOIN} ? 8 : 9))' "$worker"
  await 2 ' runs as '
  kill -KILL "$(pid_of_rank 1)"
  await 3 started
  touch "$STOP_FILE"
  job_exits 9
  expect 1 'Starting replacement'
  expect 1 'join: the job has ended'
  expect 1 'is not replaced: the job is not running'
}

case_a_rank_that_has_finalized_is_not_replaced() {
  touch "$STOP_FILE"
  exits 3 "${run[@]}" -n 2 --respawn 5 sh -c '"$0"; [ $RANK = 1 ] && exit 3; exec sleep 100' "$worker"
  expect 1 'rank 1 is not replaced: it has finalized'
}

case_tracker_connections_may_be_reset() {
  on_pretend_hosts 1 tracker_connections_may_be_reset
  in_background "${run[@]}" -n 2 --respawn 1 sh -c 'echo "at $TUTTI_TRACKER"; exec "$0"' "$worker"
  await 2 ' runs as '
  local port
  port=$(sed -n 's/^at .*://p' "$log" | head -n 1)
  [[ $(ss -HK dport = ":$port" 2>/dev/null) ]] || skip "this kernel cannot reset a socket for ss -K."
  until (($(ss -Ht state established dport = ":$port" | wc -l) == 2)); do sleep 0.05; done
  lose 2 1 0 >/dev/null
  ends_undisturbed 2
}

case_tracker_outlives_its_workers() {
  export TUTTI_SECRET=sesame
  in_background "$tutti" tracker -n 2 --host 127.0.0.1
  await 1 ^TUTTI_TRACKER=
  local address=${output#*=} deaths
  for _ in 1 2; do TUTTI_TRACKER=$address "$worker" >>"$log" 2>&1 & done
  # In the end none of the first workers is left.
  for deaths in 1 2; do
    await $((2 * deaths)) ' runs as '
    kill -KILL "$(pid_of_rank 0)"
    await $deaths 'tutti tracker: .* vanished without finalize.* It goes on'
    TUTTI_JOIN=$address "$worker" >>"$log" 2>&1 &
  done
  await 6 ' runs as '
  ends_undisturbed 2
}

# all_run SIZE: the last ranks that have reported are that many living processes.
all_run() {
  local rank pid living=0
  for pid in $(for ((rank = 0; rank < $1; ++rank)); do pid_of_rank $rank; done | sort -u); do
    if kill -0 "$pid" 2>/dev/null; then ((++living)); fi
  done
  ((living == $1))
}

# [ROUNDS]
case_members_die_while_they_grow() {
  local round tries
  RANDOM=1
  in_background "${run[@]}" -n 5 --respawn 1000 "$worker"
  await 5 ' runs as '
  for ((round = 1; round <= ${1:-6}; ++round)); do
    echo $((1 + RANDOM % 20000)) >doom.$((round % 4))
    kill -KILL "$(pid_of_rank $((RANDOM % 5)))"
    await $((2 * round)) 'Starting replacement'
    for ((tries = 0; tries < 1200; ++tries)); do
      if all_run 5; then break; fi
      sleep 0.05
    done
    all_run 5 || fail "the job has not recovered in round $round"
  done
  ends_undisturbed 5
}

# on_hosts LAUNCHER
on_hosts() {
  unset TUTTI_SOCKET_IFNAME
  in_background "$tutti" run --launcher "$1" --hosts node0:2,node1 --respawn 3 "$worker"
  lose 3 3 0 >/dev/null
  ends_undisturbed 3
}

case_ranks_of_mpirun_are_replaced_on_their_hosts() {
  command -v mpirun >/dev/null || skip "mpirun is missing. Install openmpi-bin."
  on_pretend_hosts 2 ranks_of_mpirun_are_replaced_on_their_hosts
  on_hosts mpirun
  rm "$STOP_FILE"
  TUTTI_ENCRYPT=1 on_hosts mpirun
}

case_ranks_of_srun_are_replaced_on_their_hosts() {
  on_slurm 2 ranks_of_srun_are_replaced_on_their_hosts
  SLURM_MPI_TYPE=none on_hosts srun
}

# [DEATHS SECONDS]. It prints the times from a death to the first call with the replacement.
case_churn() {
  local deaths=${1:-12} times
  in_background "${run[@]}" -n 4 --respawn "$deaths" "$worker"
  lose 4 "$deaths" "${2:-0}" >milliseconds
  ends_undisturbed 4
  mapfile -t times < <(sort -n milliseconds)
  echo "$deaths deaths. Milliseconds to recover: median ${times[deaths / 2]}, most ${times[-1]}."
}

"case_$2" "${@:3}"
