#!/usr/bin/env bash
# Usage: failover_test.sh BUILD_FOLDER
# A job on two pretend hosts with two rails, in the Soft-RoCE machine. One rail goes down, and later drops every
# packet. Each time its traffic must move to the other and come back, with right results.
set -euo pipefail
# shellcheck source=tests/jobs/checks.sh
source "$(dirname "$0")/../jobs/checks.sh"
script=$(realpath "$0")
cd "$1"
[[ -x bin/job_worker ]] || skip "the build has no MPI."
[[ -n ${IN_SOFTROCE_VM:-} ]] || exec "$here/../tools/softroce-vm" env IN_SOFTROCE_VM=1 "$script" .
PATH=$PATH:/usr/sbin

ip link add veth2 mtu 4200 type veth peer name veth3 mtu 4200
for i in 2 3; do
  ip address add "198.51.100.$i/24" dev "veth$i"
  ip link set "veth$i" up
  echo 1 >"/proc/sys/net/ipv4/conf/veth$i/accept_local"
done
for i in 2 3; do rdma link add "rxe$i" type rxe netdev "veth$i"; done

export TUTTI_NET_PLUGIN=ib TUTTI_DEBUG=info TUTTI_SOCKET_IFNAME=lo WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500
rank() { RANK=$1 TUTTI_HOST_ID=$1 TUTTI_IB_HCA=rxe$1:1:0,rxe$(($1 + 2)):1:1 bin/job_worker steps; }
both_ranks() {
  rank 1 &
  rank 0 && wait $!
}

# timed FAULT...: prints how long it takes until a new connection stands at both ends.
timed() {
  local connections begun
  connections=$(grep -c 'Connected again' "$log" || true)
  "$@"
  begun=${EPOCHREALTIME/./}
  await $((connections + 2)) 'Connected again'
  echo "$(((${EPOCHREALTIME/./} - begun) / 1000)) ms after: $*"
}

start both_ranks
await 2 runs
await_data_on veth0 veth2

timed ip link set veth0 down
await 1 'warn net: ib: rxe0:1 is down. Its traffic takes rxe2:1'
await_data_on veth2
ip link set veth0 up
await_data_on veth0

timed tc qdisc add dev veth0 root pfifo limit 0
await 1 'ib: rxe[01]:1 has lost touch with rank . .* Its traffic takes rxe[23]:1'
await_data_on veth2
tc qdisc del dev veth0 root
await_data_on veth0

finish
expect 2 '^passed'
expect 1 'warn net: ib: rxe0'
