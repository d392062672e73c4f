#!/usr/bin/env bash
# Usage: softroce_test.sh BUILD_FOLDER [full | slow [CYCLES]]
# Tests the ib plugin on real verbs, in one boot of the Soft-RoCE machine. `full` adds the conformance tests that move
# the most bytes or end connections on two adapters, and `slow` runs only the 10,000 connections.
set -euo pipefail
script=$(realpath "$0")
tests=$(dirname "$script")/..
cd "$1"
mode=${2:-everyday}
if [[ -z ${IN_SOFTROCE_VM:-} ]]; then
  exec "$tests/tools/softroce-vm" env IN_SOFTROCE_VM=1 ASAN_OPTIONS="${ASAN_OPTIONS:-}" \
    TSAN_OPTIONS="${TSAN_OPTIONS:-}" "$script" . "${@:2}"
fi

one_adapter=$PWD/lib/tutti/libtutti-net-ib.so
both_adapters=$PWD/lib/ib_all_ports.so
# A lost peer is noticed after 7 tries of a quarter of a second. Soft-RoCE takes a count of 7 as endless.
export TUTTI_IB_TIMEOUT=16 TUTTI_IB_RETRY_COUNT=6

if [[ $mode == slow ]]; then
  bin/tutti-net-conformance "$one_adapter" --gtest_filter='SlowLifetime.*' --cycles="${3:-10000}"
else
  options=('--gtest_filter=-Slow*')
  if [[ $mode != full ]]; then
    heavy='*.KeepTheirOrder*:*.WaitForAReceiver*:*.FillEvery*:*.WakeSleeping*:*.FlowFromThreads*:*.CrossIn*:*.EachSize*'
    options=("--gtest_filter=-Slow*:$heavy" --cycles=10)
  fi
  TUTTI_IB_HCA=rxe0 bin/tutti-net-conformance "$one_adapter" "${options[@]}"
  if [[ $mode != full ]]; then options[0]+=':Lifetime.AForced*:Lifetime.AKilled*:Lifetime.ConnectionsLeave*'; fi
  TUTTI_CROSS_NIC=1 TUTTI_IB_QPS=2 bin/tutti-net-conformance "$both_adapters" "${options[@]}"
  if [[ -x bin/job_worker ]]; then
    export TUTTI_SHM=0
    TUTTI_NET_PLUGIN=ib TUTTI_IB_HCA=rxe0 "$tests/programs/mpirun-loopback" 2 bin/job_worker collectives
    # Between hosts messages are acknowledged, and connections replaced.
    # shellcheck disable=SC2016 # The dollars are for the ranks.
    on_two_hosts=("$tests/programs/mpirun-loopback" 2 bash -c 'TUTTI_HOST_ID=$OMPI_COMM_WORLD_RANK bin/job_worker "$0"; exit')
    TUTTI_NET_PLUGIN=$both_adapters "${on_two_hosts[@]}" collectives
    TUTTI_NET_PLUGIN=ib TUTTI_IB_HCA=rxe0 "${on_two_hosts[@]}" abort-beside-pause
    [[ $mode != full ]] || TUTTI_ENCRYPT=1 TUTTI_NET_PLUGIN=ib TUTTI_IB_HCA=rxe0 "${on_two_hosts[@]}" collectives
  else
    echo "The jobs are skipped: the build has no MPI."
  fi
  bin/ib_adapters_test
  bin/ib_verbs_test # Last, since it takes a port down.
fi

left=$(rdma resource show qp | grep -v 'type GSI' || true)
[[ -z $left ]] || { echo "Queue pairs were left behind: $left" >&2; exit 1; }
