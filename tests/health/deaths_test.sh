#!/usr/bin/env bash
# A rank's death is told from the network's faults, on pretend hosts. A rank that is named only after 10 s of refusals
# has other words, so no case depends on the machine's speed. The times are printed.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/../run/common.sh"
command -v nft >/dev/null || skip "nft is missing. Install nftables."
name=$2
export TUTTI_SECRET=sesame TUTTI_NET_PLUGIN=socket MASTER_ADDR=node0 MASTER_PORT=29500

# use_hosts COUNT [RANKS]
use_hosts() {
  on_pretend_hosts "$1" "$name"
  nft list tables >/dev/null 2>&1 || skip "this kernel has no nf_tables."
  hosts=$1
  export WORLD_SIZE=${2:-$1}
  living=$WORLD_SIZE
  : >"$log"
}

# start_pair FIRST SECOND: the hosts take turns in getting a rank, whose sentry is in the same round.
start_pair() {
  local rank
  for ((rank = 0; rank < WORLD_SIZE; ++rank)); do
    on "node$((rank % hosts))" "RANK=$rank exec $build/bin/pair_rank $1 $2" >>"$log" 2>&1 &
  done
  await "$WORLD_SIZE" 'has pid'
}

# rule HOST TYPE HOOK RULE
rule() {
  on "$1" "nft 'add table ip faults; add chain ip faults $3 { type $2 hook $3 priority -100; };
    add rule ip faults $3 $4'"
}

refuse_new_connections() {
  local host
  for ((host = 0; host < hosts; ++host)); do
    rule "node$host" filter input 'tcp flags & (syn | ack) == syn reject with tcp reset'
  done
}

heal() {
  local host
  for ((host = 0; host < hosts; ++host)); do on "node$host" nft delete table ip faults; done
}

# await_news PATTERN: or a failure. It says how long after this moment the next such line was written.
await_news() {
  local since=${EPOCHREALTIME/./} count
  count=$(($(grep -c "$1" "$log" || true) + 1))
  await "$count" "$1|^failed"
  echo "$((($(sed -n "s/^$1 at //p" "$log" | sed -n "${count}p") - since) / 1000)) ms until: $1"
}

goes_on() {
  await_news 'rank 0 made a step'
  touch stop
  await "$living" '^passed|^failed'
  expect 0 '^failed'
}

kill_rank() {
  kill -KILL "$(pid_of "$1")"
  living=$((living - 1))
}

# is_named RANK PATTERN
is_named() {
  kill_rank "$1"
  touch go
  await_news 'rank 0 gave up'
  await 1 '^failed'
  expect 1 "^failed: .*rank $1 \(node$(($1 % hosts))\), which $2"
}

# rides_out_refusals SECONDS
rides_out_refusals() {
  refuse_new_connections
  touch go
  sleep "$1"
  heal
  goes_on
}

case_first_connection_is_refused_for_a_while() {
  use_hosts 4
  start_pair 0 2
  rides_out_refusals 1.5
}

slow_first_connection_is_refused_for_long() {
  use_hosts 2
  start_pair 0 1
  rides_out_refusals 8
}

case_refusals_are_no_death_where_the_sentry_is_dead() {
  use_hosts 4
  start_pair 0 2
  kill_rank 3
  rides_out_refusals 1.5
}

case_refusals_are_no_death_where_the_sentry_on_this_host_is_dead() {
  use_hosts 2 4
  start_pair 0 3
  kill_rank 2
  rides_out_refusals 1.5
}

case_killed_rank_is_named_by_one_that_it_never_talked_to() {
  use_hosts 4
  start_pair 0 2
  is_named 2 'has exited'
}

case_killed_rank_is_named_although_its_sentry_is_dead_too() {
  use_hosts 4
  start_pair 0 2
  kill_rank 3
  is_named 2 'has exited'
}

case_killed_rank_is_named_by_its_neighbour_where_its_sentry_is_dead() {
  use_hosts 2 4
  start_pair 0 3
  kill_rank 2
  is_named 3 'has exited'
}

case_killed_rank_is_named_from_the_middle_of_three_dead_hosts() {
  use_hosts 5
  start_pair 0 2
  kill_rank 1
  kill_rank 3
  is_named 2 'has exited'
}

start_proxies() {
  local node
  for node in node0 node1; do
    on $node "echo \$\$ >proxy.$node; exec python3 $here/../health/proxy.py" >>"$log" 2>&1 &
  done
  await "$1" 'the proxy listens'
}

case_proxy_closes_and_refuses_for_a_while() {
  command -v python3 >/dev/null || skip "python3 is missing."
  use_hosts 2
  local node
  for node in node0 node1; do
    rule $node nat prerouting 'tcp dport != 29500 redirect to :9999' || skip "this kernel has no NAT."
  done
  start_proxies 2
  start_pair 0 1
  touch go
  await 10 'made a step'
  kill "$(<proxy.node0)" "$(<proxy.node1)"
  sleep 1.5
  start_proxies 4
  goes_on
}

# The control plane takes eth0.
start_on_two_networks() {
  use_hosts 2
  add_network eth1 10.78.0.1/24 10.78.0.2/24
  start_pair 0 1
  touch go
  await 10 'made a step'
}

case_rank_that_dies_behind_a_failed_interface_is_named() {
  start_on_two_networks
  on node1 ip link set eth0 down
  is_named 1 'has died'
}

slow_refusals_beside_a_failed_interface_are_no_death() {
  start_on_two_networks
  refuse_new_connections
  on node1 ip link set eth0 down
  sleep 4
  heal
  goes_on
}

if [[ $name == slow_* ]]; then "$name"; else "case_$name"; fi
