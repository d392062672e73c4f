#!/usr/bin/env bash
# Real mpirun jobs across three pretend hosts, which nothing outside can reach. Usage: hosts_test.sh BUILD_FOLDER CASE
set -euo pipefail
# shellcheck source=tests/jobs/checks.sh
source "$(dirname "$0")/checks.sh"
worker=$1/bin/job_worker
cluster=$here/../tools/netns-cluster

if [[ -z ${NETNS_CLUSTER:-} ]]; then
  command -v mpirun >/dev/null || skip "mpirun is missing. Install openmpi-bin."
  command -v ip >/dev/null || skip "ip is missing. Install iproute2."
  unshare --net --pid --fork --mount-proc true 2>/dev/null || skip "pretend hosts need root, with network namespaces."
  exec "$cluster" --hosts 3 "$(realpath "$0")" "$@"
fi

export ASAN_OPTIONS=detect_leaks=0
# Open MPI keeps to the cluster's own network, whatever a case adds for Tutti.
launch=(mpirun --oversubscribe --timeout 300 --mca mpi_yield_when_idle 1 --mca btl 'self,tcp'
  --mca btl_tcp_if_include 10.77.0.0/24 --mca oob_tcp_if_include 10.77.0.0/24)

case_uneven_hosts() {
  succeeds "${launch[@]}" --host node0:3,node1:1,node2:2 -n 6 "$worker" collectives
  expect 3 'shares its host with 2'
  expect 2 'shares its host with 1'
  expect 6 passed
}

case_settings_reach_only_the_first_host() {
  succeeds "${launch[@]}" -n 1 env TUTTI_NET_PLUGIN=socket TUTTI_DEBUG=info "$worker" collectives : -n 2 "$worker" collectives
  expect 3 'Using the socket plugin'
  expect 0 'Passing over'
}

case_host_name_resolves_to_loopback() {
  printf '127.0.0.1 localhost\n127.0.1.1 alias\n' >"$NETNS_CLUSTER/loopback-hosts"
  succeeds "${launch[@]}" -n 3 unshare --uts --mount bash -c \
    "hostname alias && mount --bind '$NETNS_CLUSTER/loopback-hosts' /etc/hosts && exec '$worker' collectives"
  expect 3 'shares its host with 0'
}

case_docker_bridge_comes_first() {
  for node in node0 node1 node2; do
    on $node 'ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0 && ip link set docker0 up'
  done
  succeeds "${launch[@]}" -n 3 "$worker" collectives
  succeeds "${launch[@]}" -n 3 -x TUTTI_SOCKET_IFNAME=docker0,eth0 "$worker" collectives
  fails "${launch[@]}" -n 3 -x TUTTI_SOCKET_IFNAME=docker0 "$worker" collectives
  expect some 'failed: .*172\.17\.0\.1.*through docker0.*TUTTI_SOCKET_IFNAME'
}

case_ipv6_only() {
  [[ -e /proc/net/if_inet6 ]] || skip "this kernel has no IPv6."
  add_network data0 fd77::1/64 fd77::2/64
  succeeds "${launch[@]}" -n 2 -x TUTTI_SOCKET_IFNAME==data0 "$worker" collectives
  expect 2 passed
}

case_ipv4_on_one_host_and_both_on_another() {
  [[ -e /proc/net/if_inet6 ]] || skip "this kernel has no IPv6."
  add_network data0 10.78.0.1/24 'fd77::2/64 10.78.0.2/24'
  succeeds "${launch[@]}" -n 2 -x TUTTI_SOCKET_IFNAME=data "$worker" collectives
  expect 2 passed
}

case_containers_with_one_name() {
  succeeds "${launch[@]}" -n 3 -x TUTTI_DEBUG=info unshare --uts --pid --fork bash -c "hostname box && exec '$worker' collectives"
  expect 3 'pid 1 shares its host with 0'
  expect 3 'Using the socket plugin'
}

case_containers_on_one_network() {
  succeeds "${launch[@]}" --host node0:2 -n 2 unshare --pid --fork "$worker" collectives
  expect 2 'pid 1 shares its host with 1'
}

case_silent_host_is_named_and_an_outage_is_survived() {
  start "${launch[@]}" -n 3 -x STOP_FILE -x PAUSE_FILE "$worker" until-told
  await 3 runs
  # With its address gone a host answers nothing, as if its cable were pulled.
  on node2 ip address del 10.77.0.3/24 dev eth0
  await 1 'warn health: Host node[0-2] has had no answer from host node2'
  on node2 ip address add 10.77.0.3/24 dev eth0
  finish
  expect 3 passed
}

case_only_the_majority_of_a_partition_goes_on() {
  add_network data0 10.78.0.1/24 10.78.0.2/24
  start "${launch[@]}" --host node0:1,node1:2 -n 3 -x TUTTI_SOCKET_IFNAME=data0 -x TUTTI_TIMEOUT=2 "$worker" shrink
  await 3 runs
  sleep 0.5
  on node1 ip address del 10.78.0.2/24 dev data0
  await 2 'rank [12] goes on with 2'
  await 1 'rank 0 stops: .*majority'
}

case_tiny_dev_shm() {
  mount -o remount,size=1m /dev/shm
  succeeds "${launch[@]}" --host node0:3 -n 3 -x TUTTI_SHM_CMA=0 "$worker" collectives
  expect 3 'shares its host with 2'
}

"case_$2"
