#!/usr/bin/env bash
# `tutti status` beside running jobs on pretend hosts. The faults are gross, so that a busy machine changes no verdict.
# `survey` has the subtle ones.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
# shellcheck source=tests/status/jobs.sh
source "$here/../status/jobs.sh"
on_pretend_hosts 4 "$2"

# await_status PATTERN [OPTION]
await_status() {
  local deadline=$((SECONDS + 60))
  until succeeds "$tutti" status "${@:2}" && grep -qE -- "$1" <<<"$output"; do
    ((SECONDS < deadline)) || fail "no line came that matches: $1"
    sleep 0.2
  done
}

# Rank 3 makes rank 2 wait in their pair, and so rank 2 comes late to its column.
case_late_rank_and_not_whom_it_delays() {
  start_paced '' 1000 5 3 60 grid
  await_status '^rank 3 \(node3\) came last to (100|9[0-9])% of the calls on "(pair 1|column)" in the past ([2-9]|10) s\. The others waited [0-9]+ ms a call, [5-9][0-9]% of their time\.$'
  expect 1 ' came l'
  succeeds "$tutti" status --json
  expect 1 '"late":\[\{"ranks":\[3\],"group":"[^"]+","came_last":[01]'
  stop_paced
}

case_slow_link_in_every_view() {
  PATH=$PATH:$here/../../build/tools/usr/bin
  command -v promtool >/dev/null || skip "promtool is missing. ./dev test unpacks it."
  for host in 0 1 3; do set_rate $host 1gbit; done
  set_rate 2 50mbit
  start_paced ring 1000000 1
  await_status '^The link of node2 \(eth0\) is slow\. It was busy for [0-9]+% of the past [3-5] s\. Messages crossed it at [3-9][0-9] Mbit/s'
  expect 1 '^The link'

  await_status '^tutti_slow_link_rate_ratio\{.*host="node2",interface="eth0"\} 0\.' --prometheus
  expect 4 '^tutti_calls_total\{job_id="[0-9a-f]{16}",rank="[0-3]",host="node[0-3]",group="dp",call="all_reduce"\} [0-9]+$'
  expect 1 '^tutti_peer_wait_seconds_total\{.*rank="3",host="node3",peer="2"\}'
  # The interface also carries headers and acknowledgements, and has gone on since.
  local counted on_wire
  counted=$(sed -nE 's/^tutti_interface_sent_bytes_total\{.*rank="0".*"eth0"\} ([0-9]+)$/\1/p' <<<"$output")
  on_wire=$(sent_on eth0)
  ((counted <= on_wire && counted > on_wire / 3)) || fail "$counted bytes are counted, of $on_wire"
  promtool check metrics <<<"$output" || fail "promtool objects"

  # A terminal of 60 by 20 gets frames that fit, and the view ends with the job.
  script -qefc "stty cols 60 rows 20; $tutti status --watch" screen </dev/null >/dev/null &
  until grep -qs STATE screen; do sleep 0.1; done
  stop_paced
  wait $! || fail "--watch has failed"
  output=$(sed -E 's/\x1b\[H/\f\n/g; s/\x1b\[[KJ]|\r//g' screen | sed -n '/\f/,/The job has ended/p')
  expect some '^The link of node2'
  expect 1 '^The job has ended\.$'
  expect 0 '.{60}'
  awk '/\f/ { lines = 0; next } ++lines > 20 { exit 1 }' <<<"$output" || fail "a frame is too high"
}

case_failover_is_counted() {
  add_network eth1 10.90.0.1/24 10.90.0.2/24
  export STOP_FILE=$work/stop TUTTI_SECRET=sesame WORLD_SIZE=2 MASTER_ADDR=node0 MASTER_PORT=29500
  on node1 "RANK=1 $build/bin/paced_rank 2000000 5" >/dev/null 2>&1 &
  in_background env RANK=0 "$build/bin/paced_rank" 2000000 5
  await_data_on eth0 eth1
  await_status '^tutti_interface_received_bytes_total\{.*rank="1".*"eth1"\} [0-9]{6}' --prometheus
  expect 4 '^tutti_interface_failovers_total.* 0$'
  ip link set eth1 down
  await_status '^tutti_interface_failovers_total\{.*rank="0".*"eth1"\} [1-9]' --prometheus
  expect 1 '^tutti_interface_sent_bytes_total\{.*rank="0".*"eth1"\} [0-9]{6}'
  touch "$STOP_FILE"
  job_exits 0
}

case_without_a_job() {
  succeeds "$tutti" status --prometheus
  expect 0 .
  exits 1 "$tutti" status --watch
  expect 1 'no such job of yours'
  exits 2 "$tutti" status --watch --json
  expect 1 'only one of'
  exits 2 "$tutti" status --prometheus .
  expect 1 'take no folder'
}

"case_$2"
