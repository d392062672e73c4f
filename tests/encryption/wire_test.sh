#!/usr/bin/env bash
# What an eavesdropper between two pretend hosts sees, and which secrets TUTTI_ENCRYPT relies on.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
on_pretend_hosts 2 "$2"
export TUTTI_TIMEOUT=60 TUTTI_SOCKET_IFNAME=eth TUTTI_NET_PLUGIN=socket TUTTI_TASK_ID=MARK-TRACKER
rank=$build/bin/marked_rank
mkdir other-home

# Words that follow are NAME=VALUE for rank 1.
# shellcheck disable=SC2016 # The dollars are for that shell.
pair=(env WORLD_SIZE=2 MASTER_ADDR=node0 MASTER_PORT=29500
  bash -c 'RANK=0 "$1" & "$0" --on node1 RANK=1 "${@:2}" "$1"; status=$?; wait $! && exit $status' "$cluster" "$rank")

start_reducer() {
  in_background "$tutti" reducer --port 9400
  await 1 TUTTI_REDUCERS
  export TUTTI_REDUCERS=node0:9400 TUTTI_ALGO=in_network
}

# tapped COMMAND...
tapped() {
  "$build/bin/wiretap" true >/dev/null || skip "packet sockets need more rights."
  exits 0 "$build/bin/wiretap" "$@"
  expect 2 '^passed'
  expect 1 '^[0-9]{4,} KiB passed'
}

case_hides_data_control_tracker_and_reducer() {
  export TUTTI_SECRET=sesame
  start_reducer
  tapped "${pair[@]}"
  expect 4 '^saw MARK-'
  TUTTI_ENCRYPT=1 tapped "${pair[@]}"
  expect 0 '^saw'
}

case_adds_the_key_file_to_a_secret_that_has_travelled() {
  start_reducer
  export TUTTI_ENCRYPT=1 TUTTI_SECRET=exposed-sesame
  tapped "${pair[@]}"
  expect 0 '^saw'
  in_background "$tutti" tracker -n 2 --host 0.0.0.0 --port 9091
  await 1 TUTTI_TRACKER
  exits 1 "$cluster" --on node1 HOME="$work/other-home" TUTTI_TRACKER=node0:9091 "$rank"
  expect 1 'TUTTI_ENCRYPT=1 needs a secret .* has travelled unencrypted.*Copy that file to all hosts'
  # The key file alone does not let another job in.
  TUTTI_SECRET=exposed-barley TUTTI_TRACKER=node0:9091 exits 1 "$rank"
  expect 1 'another secret'
}

case_ranks_that_differ_are_named() {
  TUTTI_SECRET=sesame exits 1 "${pair[@]}" TUTTI_ENCRYPT=1
  expect 2 'TUTTI_ENCRYPT is on for rank 1, but off or unset for rank 0'
}

case_under_a_launcher_that_sends_the_secret() {
  command -v mpirun >/dev/null && has_module openmpi || skip "Open MPI is missing."
  export TUTTI_ENCRYPT=1 TUTTI_SECRET=sesame
  tapped "$tutti" run -n 2 --hosts node0,node1 "$rank"
  expect 0 '^saw MARK-(DATA|CONTROL|REDUCER)'
  # Also where only the ranks have the setting.
  exits 0 env -u TUTTI_ENCRYPT "$tutti" run -n 2 --hosts node0,node1 printenv TUTTI_SECRET_EXPOSED
  expect 2 '^1$'
}

# Neither connection is replaced, so the call fails. nft mends TCP's own checksum.
case_changed_bytes_to_and_from_a_reducer_fail_the_call() {
  nft list tables >/dev/null 2>&1 || skip "nft is missing. Install nftables."
  export TUTTI_SECRET=sesame TUTTI_ENCRYPT=1
  start_reducer
  local flip='meta length > 1400 @th,8000,8 set @th,8000,8 ^ 1'
  nft "add table inet faults; add chain inet faults up { type filter hook input priority 0; };
    add rule inet faults up iifname eth0 tcp dport 9400 $flip"
  exits 1 "${pair[@]}"
  expect some '^failed: .*says that what rank 1 \(node1\) sent was changed on its way'
  nft "flush table inet faults; add rule inet faults up iifname lo tcp sport 9400 $flip"
  exits 1 "${pair[@]}"
  expect some 'what the reducer at node0:9400 sent was changed on its way'
}

"case_$2"
