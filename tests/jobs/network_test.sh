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
    if on node1 ss -Htn | awk '$2 > 0 { ++unread } END { exit unread < 2 }'; then break; fi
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

# ---- Several interfaces ----

# limit INTERFACE RATE: what the first host sends. Unless links are slower than the cores, their speeds are mere noise.
limit() { tc qdisc replace dev "$1" root tbf rate "$2" burst 16kb latency 1s 2>/dev/null || skip "this kernel has no tbf."; }

add_second_link() {
  add_network eth1 10.78.0.1/24 10.78.0.2/24
  limit eth0 200mbit
  limit eth1 200mbit
}

# Patterns for what the first host says: link_fails INTERFACE where its own end is up, and is_down INTERFACE.
link_fails() { echo "socket: The link to rank 1 .* has failed .* $1 is up here"; }
is_down() { echo "socket: Interface $1 of this host is down"; }

# fail_over INTERFACE OTHER WARNING FAULT...: traffic leaves the first for the other. The first host warns of no more.
fail_over() {
  await_data_on "$1" "$2"
  "${@:4}"
  await 1 "^node0.* warn net: $3"
  await_data_on "$2"
  output=$(<"$log")
  expect 1 '^node0.* warn net'
}

# The control plane takes eth0. The other addresses are each host's own bridge, and a network that drops everything.
case_every_link_that_reaches_the_peer_carries_data() {
  add_second_link
  add_network void 10.79.0.1/24 10.79.0.2/24
  filter 'iifname void drop'
  local node
  for node in node0 node1; do
    on $node 'ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0 && ip link set docker0 up'
  done
  start_ranks steps
  await_data_on eth0 eth1
  finish_ranks
  expect 0 'warn net'
}

case_a_slow_link_gets_little_data() {
  add_second_link
  limit eth1 2mbit
  start_ranks steps
  # On a busy machine it takes longer to learn the speeds.
  local fast slow tries
  for ((tries = 0; ; ++tries)); do
    fast=$(sent_on eth0) slow=$(sent_on eth1)
    await_data_on eth0{,,,}
    fast=$(($(sent_on eth0) - fast)) slow=$(($(sent_on eth1) - slow))
    ((slow * 8 >= fast)) || break
    ((tries < 4)) || fail "eth0 has sent $fast bytes, and eth1 $slow"
  done
  finish_ranks
}

case_traffic_leaves_the_first_interface_while_it_is_down() {
  add_second_link
  start_ranks steps
  fail_over eth0 eth1 "$(is_down eth0)" ip link set eth0 down
  ip link set eth0 up
  await_data_on eth0
  finish_ranks
  expect 0 '^node1.* warn net'
}

case_traffic_leaves_the_second_interface_while_it_drops_packets() {
  add_second_link
  start_ranks steps
  fail_over eth1 eth0 "$(link_fails eth1)" filter 'iifname eth1 drop'
  heal
  await_data_on eth1
  finish_ranks
  expect 0 '^node1.* warn net'
}

slow_interface_fails_while_the_job_is_idle() {
  add_second_link
  PAUSE_FILE=$work/pause start_ranks until-told
  fail_while_idle() { touch pause && sleep 1 && on node1 ip link set eth0 down && sleep 3 && rm pause; }
  fail_over eth0 eth1 "$(link_fails eth0)" fail_while_idle
  expect 1 "^node1.* warn net: $(is_down eth0)"
  on node1 ip link set eth0 up
  await_data_on eth0
  finish
}

slow_interfaces_fail_in_turn() {
  add_second_link
  start_ranks steps
  fail_over eth0 eth1 "$(link_fails eth0)" filter 'iifname eth0 drop'
  heal
  await_data_on eth0
  ip link set eth1 down
  await 1 "^node0.* warn net: $(is_down eth1)"
  finish_ranks
}

slow_link_that_passes_only_short_packets_is_left() {
  add_second_link
  filter 'oifname eth1 meta length > 1000 drop' postrouting
  start_ranks steps
  await 1 "warn net: $(link_fails eth1)"
  await_data_on eth0{,,,,,,,}
  finish_ranks
}

# The control plane stays on eth0 throughout, and so sees nothing.
slow_resting_link_is_taken_when_the_other_fails() {
  add_second_link
  filter 'oifname eth0 meta length > 1000 drop' postrouting
  start_ranks steps
  await 4 "$(link_fails eth0)"
  heal
  filter 'iifname eth1 drop'
  await 1 "warn net: $(link_fails eth1)"
  finish_ranks
}

# With no rules for routing by source, one cable carries both rails.
slow_two_interfaces_in_one_subnet() {
  add_network eth1 10.77.0.11/24 10.77.0.12/24
  start_ranks steps
  await_data_on eth0
  ip link set eth0 down
  on node1 ip link set eth0 down
  await_data_on eth1
  finish_ranks
}

# No subnet is shared, so only the control plane can find the other way.
slow_traffic_follows_the_control_plane_between_routed_networks() {
  local link
  for link in 0 1; do
    add_network routed$link 10.8$link.1.1/24 10.8$link.2.1/24
    ip route add 10.8$link.2.0/24 dev routed$link
    on node1 ip route add 10.8$link.1.0/24 dev routed$link
  done
  TUTTI_SOCKET_IFNAME=routed start_ranks steps
  await_data_on routed0
  filter 'iifname routed0 drop'
  await 1 "warn net: $(link_fails routed0)"
  await_data_on routed1
  heal
  await_data_on routed0
  finish_ranks
}

slow_resets_name_no_interface() {
  add_second_link
  start_ranks steps
  await_lifelines
  for _ in {1..20}; do
    filter 'limit rate 1/hour burst 6 packets reject with tcp reset'
    await_a_step
    heal
  done
  finish_ranks
  expect some 'Connected again'
  expect 0 'warn net'
}

# link_is_left_and_named INTERFACE ADDRESS RULE
link_is_left_and_named() {
  add_second_link
  start_ranks steps
  await_data_on eth0 eth1
  filter "iifname $1 $3"
  await 1 "warn net: socket: The link to rank 1 .* at $2 keeps resetting connections or changing their bytes"
  finish_ranks
  expect 1 'warn net: socket'
}

slow_link_that_keeps_resetting_is_left() {
  link_is_left_and_named eth1 10.78.0.2 'meta length > 1000 reject with tcp reset'
}

# The first link is the last to be suspected.
slow_link_that_keeps_flipping_bits_is_left() {
  link_is_left_and_named eth0 10.77.0.2 'meta length > 1400 @th,8000,8 set @th,8000,8 ^ 1'
}

# The next connection goes without the link, which answers again by the time that it is probed.
slow_link_that_is_late_once_is_not_named() {
  add_second_link
  start_ranks steps
  await_data_on eth0 eth1
  await_lifelines
  filter 'iifname eth1 tcp flags & syn != 0 limit rate 1/hour burst 1 packets drop'
  # The peer ignores a reset that is overtaken by data, so one may not do.
  filter 'iifname eth1 meta length > 1000 reject with tcp reset'
  await 2 'Connected again'
  heal
  await_data_on eth1{,}
  finish_ranks
  expect 0 'warn net'
}

# A sender that faces a full window would take long to notice.
slow_paused_receiver_notices_a_failed_link() {
  add_second_link
  start_ranks until-told
  await_data_on eth0 eth1
  local tries data_end streams=(on node1 ss -Htno state established dst 10.78.0.1)
  # The kernel sends no keepalive while it has data of the rank's own to deliver.
  for ((tries = 0; ; ++tries)); do
    kill -STOP "$(pid_of 1)"
    sleep 0.2
    [[ -n $("${streams[@]}" | awk '$2 != 0') ]] || break
    kill -CONT "$(pid_of 1)"
    ((tries < 100)) || fail "the rank always has data to deliver: $("${streams[@]}")"
    await_data_on eth1
  done
  filter 'iifname eth1 drop'
  filter 'oifname eth1 drop' postrouting
  # The control plane's spare lifeline is on that link too, and has carried next to nothing.
  data_end=$("${streams[@]}" -Oi | sed -nE 's/^([^ ]+ +){2}([^ ]+) .*bytes_received:([0-9]+).*/\3 \2/p' | sort -n | tail -n 1)
  [[ -n $data_end ]] || fail "the paused rank has no stream on eth1"
  for ((tries = 0; $("${streams[@]}" src "${data_end#* }" | wc -l) != 0; ++tries)); do
    ((tries < 600)) || fail "the paused rank keeps its stream: $("${streams[@]}")"
    sleep 0.1
  done
  kill -CONT "$(pid_of 1)"
  await 1 "warn net: $(link_fails eth1)"
  await_data_on eth0
  finish
}

slow_few_descriptors_mean_fewer_links() {
  local link
  for link in {1..6}; do add_network "eth$link" "10.8$link.0.1/24" "10.8$link.0.2/24"; done
  # shellcheck disable=SC2016 # The dollar is for that shell.
  TUTTI_SOCKET_STREAMS=4 in_background bash -c 'ulimit -n 32 && exec "$@"' - "${on_both_hosts[@]}" steps
  await 2 runs
  finish_ranks
  expect some 'warn net: socket: Some connections use only one interface.*TUTTI_SOCKET_IFNAME'
  expect 0 'has failed'
}

# ---- UCX ----

use_ucx() {
  [[ -e $build/lib/tutti/libtutti-net-ucx.so ]] || skip "the ucx plugin is not built. Install libucx-dev."
  export TUTTI_NET_PLUGIN=ucx UCX_TLS=tcp UCX_NET_DEVICES=$1
}

add_link_for_ucx() {
  add_network eth1 10.78.0.1/24 10.78.0.2/24
  # UCX passes over an interface whose carrier the kernel has not yet noted.
  local node
  for node in node0 node1; do on $node 'until grep -qx up /sys/class/net/eth1/operstate; do sleep 0.05; done'; done
}

# UCX takes the interface that the kernel lists first, which differs from run to run. That is $busy.
start_ucx_on_two_links() {
  use_ucx eth0,eth1
  add_link_for_ucx
  start_ranks steps
  await_lifelines
  await_a_step
  busy=eth0 spare=eth1
  (($(sent_on eth0) > $(sent_on eth1))) || busy=eth1 spare=eth0
}

await_ucx_on_the_spare() {
  await 1 "warn net: The link from eth0\\+eth1 to node1 has failed. Its traffic now leaves from $spare"
  await_data_on "$spare"
}

case_ucx_leaves_an_interface_that_drops_packets() {
  start_ucx_on_two_links
  filter "iifname $busy drop"
  await_ucx_on_the_spare
  finish_ranks
  expect 1 'warn net'
}

slow_ucx_leaves_an_interface_while_it_is_down() {
  start_ucx_on_two_links
  ip link set "$busy" down
  await_ucx_on_the_spare
  ip link set "$busy" up
  await_data_on "$busy"
  finish_ranks
}

# start_ucx_with_refusals DEVICES: Tutti's own ports stay open.
start_ucx_with_refusals() {
  use_ucx "$1"
  export UCX_TCP_PORT_RANGE=20000-20099
  local refuse='tcp dport 20000-20099 tcp flags & (syn | ack) == syn reject with tcp reset'
  filter "$refuse"
  filter "$refuse" output
  in_background "${on_both_hosts[@]}" steps
  await 1 'warn net: Still trying to connect to rank . .*ucx'
}

case_first_ucx_connection_is_refused_for_a_while() {
  start_ucx_with_refusals eth0
  heal
  finish_ranks
}

slow_first_ucx_connection_is_refused_on_two_links() {
  add_link_for_ucx
  start_ucx_with_refusals eth0,eth1
  sleep 5
  heal
  finish_ranks
}

slow_first_ucx_connection_is_refused_for_good() {
  add_link_for_ucx
  start_ucx_with_refusals eth0,eth1
  job_exits 1
  expect some '^failed: .*each new connection has failed for 10 s: .*UCX_NET_DEVICES'
}

case_ucx_outlasts_flipped_bits() {
  use_ucx eth0
  [[ -z $(ls /sys/class/infiniband 2>/dev/null) ]] || skip "a host with an RDMA adapter leaves checksums to that."
  TUTTI_DEBUG=debug start_ranks steps
  filter 'meta length > 1400 limit rate 1/hour burst 1 packets @th,8000,8 set @th,8000,8 ^ 1'
  await 1 'warn net: The link from 10.77.0.1 to node1 has changed bytes'
  await_a_step
  # An acknowledgement then names another connection, and leaves a gap in its own.
  filter 'meta length 121 limit rate 1/hour burst 1 packets @th,360,8 set @th,360,8 ^ 4'
  await 1 'it carried nothing'
  finish_ranks
}

if [[ $2 == slow_* ]]; then "$2"; else "case_$2"; fi
