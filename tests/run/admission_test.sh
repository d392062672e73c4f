#!/usr/bin/env bash
# Who gets into a job that has no TUTTI_SECRET, on two pretend hosts that nothing outside can reach.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
on_pretend_hosts 2 "$2"

export TUTTI_TIMEOUT=60 TUTTI_SOCKET_IFNAME=eth
key=$HOME/.tutti/key
mkdir other-home

on_node1() { "$cluster" --on node1 "$(printf '%q ' env "$@")"; }

case_tracker() {
  in_background "$tutti" tracker -n 2 --host 0.0.0.0 --port 9091
  await 1 TUTTI_TRACKER
  [[ $(stat -c %a "$key") == 600 ]] || fail "the key file is not private"
  exits 1 on_node1 HOME="$work/other-home" TUTTI_TRACKER=node0:9091 "$worker" world
  expect 1 'another secret.*same TUTTI_SECRET, or copy that file'
  exits 1 env -u HOME TUTTI_TRACKER=127.0.0.1:9091 "$worker" world
  expect 1 'another secret'
  exits 1 on_node1 -u HOME TUTTI_TRACKER=node0:9091 "$worker" world
  expect 1 'cannot be made.*HOME is unset.*same TUTTI_SECRET'
  TUTTI_TRACKER=127.0.0.1:9091 "$worker" world >/dev/null &
  exits 0 on_node1 TUTTI_TRACKER=node0:9091 "$worker" world
  expect 1 'of 2$'
  job_exits 0
  exits 1 env HOME=/dev/null "$tutti" tracker
  expect 1 'cannot be made.*same TUTTI_SECRET'
}

case_variables_of_torchrun() {
  export MASTER_ADDR=node0 MASTER_PORT=29500 WORLD_SIZE=2
  RANK=0 in_background "$worker" world
  # Rank 0 makes it once it listens.
  until [[ -e $key ]]; do kill -0 $job && sleep 0.02; done
  exits 1 on_node1 HOME="$work/other-home" TUTTI_TIMEOUT=2 RANK=1 "$worker" world
  expect 1 'another secret.*same TUTTI_SECRET, or copy that file'
  exits 0 on_node1 RANK=1 "$worker" world
  job_exits 0
  has_line 'rank 0 of 2'
}

case_reducer() {
  in_background "$tutti" reducer --port 9400
  await 1 TUTTI_REDUCERS
  local job_with_reducer=(TUTTI_REDUCERS=node0:9400 TUTTI_ALGO=in_network TUTTI_SHM=0)
  local pair=(bash -c 'export MASTER_ADDR=localhost MASTER_PORT=29500 WORLD_SIZE=2; RANK=1 "$@" & RANK=0 "$@" && wait $!' -)
  exits 1 on_node1 HOME="$work/other-home" "${job_with_reducer[@]}" "${pair[@]}" "$worker" world
  expect some "refuses this job's secret.*\.tutti/key"
  exits 0 on_node1 "${job_with_reducer[@]}" "${pair[@]}" "$worker" world
  # With a secret of the launcher's making.
  exits 0 on_node1 "${job_with_reducer[@]}" "$tutti" run --launcher local -n 2 "$worker" world
  expect 2 'of 2$'
  kill $job
}

"case_$2"
