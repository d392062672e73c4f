#!/usr/bin/env bash
# Faults of the network between two pretend hosts, made by the kernel's firewall. Every result is checked.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
command -v nft >/dev/null || skip "nft is missing. Install nftables."
on_pretend_hosts 2 "$2"
nft list tables >/dev/null 2>&1 || skip "this kernel has no nf_tables."
export STOP_FILE=$work/stop TUTTI_DEBUG=info TUTTI_SECRET=sesame WORLD_SIZE=2 MASTER_ADDR=node0 MASTER_PORT=29500

# shellcheck disable=SC2016 # The dollars are for that shell.
on_both_hosts=(sh -c 'RANK=0 "$@" & "$0" --on node1 RANK=1 "$@"; status=$?; wait $! && exit $status' "$cluster" "$worker")

# start_ranks SCENARIO
start_ranks() {
  in_background "${on_both_hosts[@]}" "$1"
  await 2 runs
}

# filter RULE: for TCP packets that reach the first host. With a hook, for others.
filter() {
  nft "add table inet faults; add chain inet faults ${2:-input} { type filter hook ${2:-input} priority 0; };
    add rule inet faults ${2:-input} meta l4proto tcp $1"
}
heal() { nft delete table inet faults; }

await_a_step() {
  output=$(<"$log")
  await $(($(grep -c 'rank 0 made a step' <<<"$output") + 2)) 'rank 0 made a step'
}

# Only a second after the lifeline is made does a rank know that a dead peer's kernel would not reset it.
await_lifelines() {
  await 2 'net: Connected to rank'
  sleep 1.5
}

finish_ranks() {
  await_a_step
  touch "$STOP_FILE"
  job_exits 0
  expect 2 '^passed'
}

refuse_everything() {
  filter 'iifname eth0 reject with tcp reset'
  filter 'oifname eth0 tcp flags & rst == 0 reject with tcp reset' output
}

# nft mends TCP's own checksum, as a faulty adapter would.
case_flipped_bits() {
  start_ranks steps
  filter 'meta length > 1400 limit rate 1/hour burst 3 packets @th,8000,8 set @th,8000,8 ^ 1'
  await 1 'warn net: The link from 10.77.0.1 to node1 has changed bytes'
  await_a_step
  # Short packets have headers, acknowledgements and the control plane's messages.
  local bit
  for bit in 256 320 384 448 512 576 640; do
    filter "meta length 90-200 limit rate 1/hour burst 1 packets @th,$bit,8 set @th,$bit,8 ^ 4"
    await_a_step
  done
  finish_ranks
}

case_link_that_keeps_flipping_bits_is_named() {
  start_ranks steps
  filter 'meta length > 1400 @th,8000,8 set @th,8000,8 ^ 1'
  job_exits 1
  # The first to fail exits, which may be all that the other learns.
  expect some '^failed: .*the link from node[01] \(10.77.0.[12]\) to node[01] keeps changing the bytes'
}

case_refusals_for_a_while() {
  start_ranks steps
  await_lifelines
  refuse_everything
  sleep 2
  heal
  finish_ranks
  expect some 'Connected again'
}

case_partition_by_resets_lets_only_the_lower_rank_go_on() {
  TUTTI_TIMEOUT=2 start_ranks shrink
  await_lifelines
  refuse_everything
  await 1 'rank 0 goes on with 1'
  await 1 'rank 1 stops: .*majority'
}

case_killed_rank_with_unread_messages_is_named() {
  start_ranks shrink
  await_lifelines
  kill -STOP "$(pid_of 1)"
  # Its peer's question lies unread, so its kernel resets that connection. It may have stopped with no data to read.
  for _ in {1..60}; do
    if "$cluster" --on node1 ss -Htn | awk '$2 > 0 { ++unread } END { exit unread < 2 }'; then break; fi
    sleep 0.05
  done
  kill -KILL "$(pid_of 1)"
  await 1 'rank 0 goes on with 1'
  expect some 'rank 1 \(node1\) has died'
}

case_abort_beside_a_paused_peer() {
  # The kernel must not be able to take all that the call sends.
  echo '4096 16384 65536' >/proc/sys/net/ipv4/tcp_wmem
  exits 0 "${on_both_hosts[@]}" abort-beside-pause
  expect 2 '^passed'
  expect some 'Connected again'
}

case_traffic_leaves_an_interface_that_fails() {
  ip link add data0 type veth peer name data0 netns "$(<"$NETNS_CLUSTER/node1")"
  local node
  for node in 0 1; do "$cluster" --on node$node "ip address add 10.78.0.$((node + 1))/24 dev data0; ip link set data0 up"; done
  TUTTI_SOCKET_IFNAME=data0,eth0 start_ranks steps
  ip link set data0 down
  await 2 'warn net: The link from 10.78.0.[12] to node[01] has failed. Its traffic now leaves from 10.77.0.[12]'
  finish_ranks
}

"case_$2"
