#!/usr/bin/env bash
# Usage: bench_requests_test.sh PROGRAM
# `tutti bench` on requests, streams and scans. MPI's results pass the same check as Tutti's.
set -euo pipefail
program=$1

# expect RANKS EXIT_CODE PATTERN ARGUMENT...
expect() {
  local status=0 output start=(env TUTTI_SOCKET_IFNAME=lo)
  (($1 == 1)) || start=("$(dirname "$0")/mpirun-loopback" "$1")
  output=$("${start[@]}" "$program" bench -n 2 -w 0 --rounds 1 "${@:4}" 2>&1) || status=$?
  ((status != 77)) || { echo "$output" && exit 77; }
  # shellcheck disable=SC2053
  [[ $status == "$2" && $output == *$3* && $output != *"in MPI's results"* ]] && return
  echo "FAILED: 'bench ${*:4}' gave $status, and should give $2 and '$3':"$'\n'"$output" >&2
  exit 1
}

expect 3 0 'other tags: 100*over MPI*# scan *# exclusive_scan *# exchange *elements: 0 OK' \
  scan exclusive_scan exchange --sizes 12,300K --open-receives 100 --compare mpi
expect 2 0 'host stream*over plain*# all_reduce *# scan *# sendrecv *elements: 0 OK' \
  all_reduce scan sendrecv --sizes 8,300K --stream --compare plain
expect 1 0 '"stream": false,*"open_receives": 5,*"wrong": 0' exchange --sizes 8 --open-receives 5 --compare plain --json
TUTTI_SHM=0 expect 3 0 'compress to int8*over plain*elements: 0 OK' \
  all_reduce reduce_scatter_v --sizes 8,1M --compress int8 --compare plain
TUTTI_SHM=0 TUTTI_COMPRESS=bfloat16 expect 2 0 'elements: 0 OK' --sizes 1M -o avg

expect 1 2 'scan takes no average' scan -o avg
expect 1 2 'requests take no stream' exchange --stream
expect 1 2 'needs --stream, --open-receives or --compress' --compare plain
expect 1 2 'is for all_reduce and reduce_scatter' --compress int8 -d float64
expect 1 2 'neither --overlap nor --algorithms' --stream --overlap
expect 1 2 'must be at most 32767' exchange --open-receives 40000
