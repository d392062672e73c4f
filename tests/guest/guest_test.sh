#!/usr/bin/env bash
# Jobs and commands in a process that has closed descriptors or low limits. Usage: guest_test.sh BUILD_FOLDER CASE
set -euo pipefail
source "$(dirname "$0")/../jobs/checks.sh"
tutti=$1/bin/tutti
worker=$1/bin/guest_worker
ucx_plugin=$1/lib/tutti/libtutti-net-ucx.so
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TUTTI_SOCKET_IFNAME=lo TUTTI_TIMEOUT=20

pair() { "$tutti" run --launcher local -n 2 "$@"; }

# limited OPTION VALUE COMMAND...
limited() { (ulimit "$1" "$2" && "${@:3}"); }

# with_limit OPTION VALUE: on rank 1 alone. Both ranks must end by themselves, with right sums or a sentence.
with_limit() {
  # shellcheck disable=SC2016 # The ranks expand these.
  succeeds pair bash -c '[[ $RANK == 0 ]] || ulimit "$1" "$2"; exec "$0"' "$worker" "$1" "$2"
  expect 2 '^(passed: |failed: .+\.)$'
}

closed_descriptors_stay_free() {
  for moment in early late; do
    for closed in 012 1; do
      TUTTI_DEBUG=debug TUTTI_TRACE_FILE=$scratch/trace succeeds pair "$worker" $moment $closed
      expect 2 '^passed'
    done
  done
}

case_closed_descriptors() {
  closed_descriptors_stay_free
  TUTTI_SHM=0 TUTTI_NET_PLUGIN=socket TUTTI_SOCKET_STREAMS=2 closed_descriptors_stay_free
  if [[ -e $ucx_plugin ]]; then
    TUTTI_SHM=0 TUTTI_NET_PLUGIN=ucx UCX_TLS=tcp UCX_NET_DEVICES=lo closed_descriptors_stay_free
  fi
}

case_all_descriptors_closed() {
  TUTTI_DEBUG=debug TUTTI_DEBUG_FILE=$scratch/log TUTTI_TRACE_FILE=$scratch/trace succeeds pair "$worker" all "$scratch"
  expect 2 '^failed: '
  expect 1 '^failed: .*this process has closed'
  TUTTI_SHM=0 TUTTI_NET_PLUGIN=socket succeeds pair "$worker" all "$scratch"
  expect 1 '^failed: .*this process has closed'
}

need_start_without_files() {
  if grep -qa __tsan_init "$worker"; then skip "ThreadSanitizer writes a file as it starts."; fi
}

case_no_room_in_files() {
  need_start_without_files
  with_limit -f 0
  expect 2 'ulimit -f'
}

case_low_limits() {
  with_limit -n 6
  expect 2 'ulimit -n'
  for descriptors in 9 12; do with_limit -n $descriptors; done
  with_limit -l 0
  expect 2 '^passed'
  with_limit -u 1
}

need_plain_build() {
  if grep -qaE '__(asan|tsan)_init' "$worker"; then skip "A sanitizer cannot start under a limit on memory."; fi
}

case_little_memory() {
  need_plain_build
  with_limit -s 64
  expect 2 '^passed'
  with_limit -d 1500
  expect 2 'Cannot start the thread.*ulimit -d'
  for kilobytes in 24000 32000 40000; do with_limit -v $kilobytes; done
}

case_files_past_the_limits() {
  need_plain_build
  head -c 300000 /dev/zero | tr '\0' '[' >"$scratch/tutti-history-1-0.json"
  fails limited -v 2000000 "$tutti" status "$scratch"
  expect 1 'limit of 64 levels'
  fails limited -v 2000000 "$tutti" plan all_reduce --tuning-file "$scratch/tutti-history-1-0.json"
  expect 1 'limit of 64 levels'
  fails limited -v 2000000 "$tutti" plan all_reduce --tuning-file /dev/zero
  expect 1 'limit of 64 MiB'
}

case_names_in_the_command() {
  cat >"$scratch/tutti-history-1-0.json" <<'END'
{"format_version": 1, "job": "1", "world_size": 1, "report": {"rank": 0, "host": "h\u001b[2J", "pid": 1,
 "blocked": false, "waits": [], "groups": [{"id": "0", "name": "g", "rank": 0, "size": 1, "begun": 0, "completed": 0,
 "refused": 0, "failure": "x\nforged\u009b", "collectives": [], "transfers": [], "transfer_counts": []}]}}
END
  succeeds "$tutti" status "$scratch"
  expect 1 'h\\x1b\[2J'
  expect 1 '^Failed: x\\nforged\\u009b$'
  succeeds "$tutti" status "$scratch" --json
  expect 2 'forged\\u009b'
  fails "$tutti" status $'no\nsuch\e'
  expect 1 'no\\nsuch\\x1b'
}

case_reports_that_do_not_fit() {
  need_start_without_files
  echo good >"$scratch/earlier"
  fails limited -f 1 "$tutti" bench --sizes 8 -n 1 --html "$scratch/earlier"
  expect 1 'cannot write .*File too large'
  fails limited -f 0 "$tutti" tune all_reduce --sizes 64 --seconds 1 -o "$scratch/earlier"
  expect 1 'cannot write .*File too large'
  [[ $(ls -A "$scratch") == earlier && $(<"$scratch/earlier") == good ]] || fail "the earlier file has changed"
}

"case_$2"
