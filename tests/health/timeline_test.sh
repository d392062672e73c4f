#!/usr/bin/env bash
# The timelines of jobs that still run, are killed, or never finalize. Usage: timeline_test.sh BUILD_FOLDER CASE
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
trap 'kill -KILL $(pid_of "[0-9]+") 2>/dev/null || true; rm -rf "$work"' EXIT

# start_job MODE FILE
start_job() {
  TUTTI_TRACE_FILE=$2 in_background "$tutti" run --launcher local --survive -n 2 "$build/bin/timeline_rank" "$1"
  await 2 'has pid'
}

read_traces() { succeeds python3 "$here/../health/read_trace.py" "$@"; }

# await_in_traces COUNT PATTERN FILE...
await_in_traces() {
  local tries
  for ((tries = 0; tries < 300; ++tries)); do
    read_traces "${@:3}"
    if (($(grep -cE -- "$2" <<<"$output" || true) >= $1)); then return; fi
    sleep 0.1
  done
  fail "fewer than $1 lines came that match: $2"
}

case_a_hang_shows_before_and_after_the_kill() {
  local name rank
  for name in shared own-%r; do
    start_job hang "$name"
    await_in_traces 3 'completed 100 calls|rank 0 in barrier #101: has not ended' "${name%\%r}"*
    # Stopped first, so that neither sees the other die.
    for rank in 0 1; do kill -STOP "$(pid_of $rank)"; done
    for rank in 0 1; do kill -KILL "$(pid_of $rank)"; done
    job_exits 137
    read_traces "${name%\%r}"*
    expect 2 'completed 100 calls'
    expect 1 'has not ended'
    has_line 'rank 0 in barrier #101: has not ended'
    expect some 'rank 0 marks: still in a call'
  done
}

case_a_rank_killed_in_a_call_leaves_it_open() {
  start_job hang trace
  await_in_traces 3 'completed 100 calls|rank 0 in barrier #101: has not ended' trace
  kill -KILL "$(pid_of 0)"
  kill -KILL "$(pid_of 1)"
  job_exits 137
  read_traces trace
  has_line 'rank 0 in barrier #101: has not ended'
}

case_copies_open_and_a_survivor_leaves_whole_json() {
  start_job busy trace
  await_in_traces 2 'completed' trace
  local copy
  for copy in 1 2 3 4 5; do
    sleep 0.05
    cp trace copy$copy
  done
  kill -KILL "$(pid_of 1)"
  job_exits 137
  read_traces copy? trace
  expect 5 'open array'
  expect 1 'whole JSON'
  expect 12 'completed [0-9]+ calls'
  has_line 'rank 0 marks: failure'
  expect 0 'rank 0 .*has not ended'
  # So a slow reader, too, gets a beginning of the file.
  for copy in copy?; do cmp -n "$(stat -c %s "$copy")" "$copy" trace || fail "the file has changed within $copy"; done
}

case_an_exit_without_finalize_loses_nothing() {
  start_job exit trace
  job_exits 0
  read_traces trace
  has_line 'whole JSON'
  expect 2 'completed 100 calls'
}

"case_$2"
