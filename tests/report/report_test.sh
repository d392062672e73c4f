#!/usr/bin/env bash
# `tutti report` as an operator runs it. Usage: report_test.sh BUILD_FOLDER CASE
set -euo pipefail
source_folder=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/jobs/checks.sh
source "$source_folder/tests/jobs/checks.sh"
build=$1
script=("$(realpath "$0")" "$@")
cluster=$source_folder/tests/tools/netns-cluster
tutti=$build/bin/tutti
# Whatever the host's own Python has installed must not decide a test.
report=("$tutti" report --python /nonexistent)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ASAN_OPTIONS=detect_leaks=0

# exits STATUS COMMAND...: keeps standard output for `expect` and `holds`.
exits() {
  local status=0
  output=$("${@:2}" 2>"$scratch/errors") || status=$?
  [[ $status == "$1" ]] || fail "exit status $status, not $1, from: ${*:2}"$'\n'"$(<"$scratch/errors")"
}

# holds EXPRESSION: of the JSON document, whose fields are variables.
holds() {
  python3 -c 'import json, sys; sys.exit(not eval(f"({sys.argv[1]})", json.load(sys.stdin)))' "$1" <<<"$output" ||
    fail "false: $1"
}

# on_pretend_hosts OPTION...: starts the case again on the first of them.
on_pretend_hosts() {
  [[ -z ${NETNS_CLUSTER:-} ]] || return 0
  [[ -e $build/lib/tutti/libtutti-report-mpi.so ]] || skip "Tutti was built without MPI."
  [[ $(mpirun --version 2>&1) == *'Open MPI'* ]] || skip "Open MPI's mpirun is missing. Install openmpi-bin."
  command -v tc >/dev/null || skip "tc is missing. Install iproute2."
  unshare --net --pid --fork --mount-proc true 2>/dev/null || skip "pretend hosts need root, with network namespaces."
  "$cluster" "$@" "${script[@]}"
  exit
}
launch=(mpirun --oversubscribe --timeout 300 --mca mpi_yield_when_idle 1 --mca btl 'self,tcp' --mca odls_base_sigkill_timeout 0)

case_one_host() {
  ulimit -Sn 500
  export TUTTI_SECRET=hunter2 TUTTI_SECRT=hunter3 TUTTI_TIMEOUT=7min ASCEND_HOME_PATH=$scratch
  export NCCL_IB_RETRY_CNT=13 NCCL_NVLS_ENABLE=0 NCCL_DEBUG=WARN NCCL_IB_SL=1 TUTTI_IB_SL=2
  echo version=8.0.RC1 >"$scratch/ascend_toolkit_install.info"
  exits 0 "${report[@]}" --timeout 100
  expect 1 '^plugin socket +OKAY +OKAY'
  expect 1 '^binding python +WARNING +- .*--python'
  expect 1 "install path: $(realpath "$build");"
  expect 1 'Ascend CANN: 8\.0\.RC1'
  expect 1 'TUTTI_TIMEOUT: 7min'
  expect 1 'TUTTI_SECRET: \(set\)'
  expect 1 'TUTTI_IB_RETRY_COUNT: 7 \(from NCCL_IB_RETRY_CNT\)'
  expect 1 'NCCL_NVLS_ENABLE: \(no effect'
  expect 1 'NCCL_IB_SL: \(no effect'
  expect 0 'NCCL_(DEBUG|IB_RETRY_CNT):'
  expect 1 '^WARNING +open files is 500.*ulimit -n'
  expect 0 $'hunter|\033'
  exits 0 "${report[@]}" --timeout 100 --hide_operator_status --hide-errors-and-warnings
  expect 0 'OKAY|WARNING'
  expect 1 'open files: 500'
  fails "$tutti" report --hide_operator_stats
  expect 1 "Did you mean '--hide-operator-status'"
  exits 2 "$tutti" report --timeout soon
}

case_faulty_plugins_are_one_row_each() {
  for fault in crashes exits hangs future; do cp "$build/lib/tutti-test/libreport_faulty.so" "$scratch/libtutti-net-$fault.so"; done
  echo text >"$scratch/libtutti-net-garbled.so"
  TUTTI_PLUGIN_PATH=$scratch exits 1 "${report[@]}" --timeout 3 --json
  holds 'format_version == 1 and status == "FAIL" and job is None'
  output=$(python3 -c 'import json, sys; [print(*part.values()) for part in json.load(sys.stdin)["hosts"][0]["parts"]]' <<<"$output")
  expect 1 'crashes OKAY FAIL Its probe crashed .* after "last words". Repair or remove /'
  expect 1 'exits OKAY FAIL Its probe exited with status 0'
  expect 1 'hangs OKAY FAIL Its probe hung for 3 s'
  expect 1 'future OKAY FAIL .*ABI version 2.*Rebuild'
  expect 1 'garbled OKAY FAIL Does not load'
  expect 1 'socket OKAY OKAY'
}

case_python_is_probed_by_importing() {
  mkdir -p "$scratch/torch" "$scratch/tutti/torch"
  touch "$scratch/torch/__init__.py"
  echo '__version__ = "1.9.0+cpu"' >"$scratch/torch/version.py"
  echo 'raise ImportError("no _core")' >"$scratch/tutti/__init__.py"
  export PYTHONPATH=$scratch
  TUTTI_NET_PLUGIN=absent exits 1 "$tutti" report --timeout 100
  expect 1 'PyTorch: 1\.9\.0\+cpu'
  expect 1 '^binding python +OKAY +FAIL .*no _core'
  expect 1 '^plugin absent +WARNING +- +Not found'
  expect 1 '^runtime init +OKAY +FAIL'

  echo '__version__ = "0"' >"$scratch/tutti/__init__.py"
  echo 'raise ImportError("no backend")' >"$scratch/tutti/torch/__init__.py"
  exits 1 "$tutti" report --timeout 100
  expect 1 '^binding torch +OKAY +FAIL .*no backend'
  : >"$scratch/tutti/torch/__init__.py"
  exits 0 "$tutti" report --timeout 100
  expect 1 '^binding torch +OKAY +OKAY'
  echo 'import time; time.sleep(100)' >"$scratch/tutti/torch/__init__.py"
  # On a busy host, other probes may be late too.
  output=$("$tutti" report --timeout 3) || true
  expect 1 '^binding torch +OKAY +WARNING +Unchecked'
}

case_revision_follows_commits() {
  command -v git >/dev/null || skip "git is missing."
  revise() { cmake -DSOURCE="$1" -DOUTPUT="$scratch/out" -P "$source_folder/cmake/revision.cmake" && output=$(<"$scratch/out"); }
  git init -q -b 'odd"name' "$scratch"
  git -C "$scratch" -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
  revise "$scratch"
  expect 1 "\"$(git -C "$scratch" rev-parse HEAD | cut -c1-12)\""
  expect 1 '"odd\\"name"'
  touch -d 2001-01-01 "$scratch/out"
  revise "$scratch"
  [[ $(date -r "$scratch/out" +%Y) == 2001 ]] || fail "the file was written again"
  mkdir "$scratch/copy"
  revise "$scratch/copy"
  expect 2 '"unknown"'
}

# Every link is capped far below what a busy machine carries, and one at a twentieth of that.
case_throttled_link_and_blocked_pair() {
  on_pretend_hosts --hosts 4 --rate 100mbit
  on node1 ip route add blackhole 10.77.0.3
  on node2 ip route add blackhole 10.77.0.2
  on node3 'tc qdisc replace dev eth0 root handle 1: htb default 1 &&
    tc class add dev eth0 parent 1: classid 1:1 htb rate 100mbit burst 256kb cburst 256kb quantum 1500 &&
    tc class add dev eth0 parent 1: classid 1:2 htb rate 5mbit quantum 1500 &&
    tc filter add dev eth0 parent 1: protocol ip u32 match ip dst 10.77.0.1 flowid 1:2'
  on node2 mount -o remount,size=64m /dev/shm
  TUTTI_SECRET=hunter2 exits 1 "${launch[@]}" -x TUTTI_SECRET --host node0:2,node1:1,node2:2,node3:1 -n 6 \
    "${report[@]}" --timeout 60 --json
  expect 0 hunter2
  holds 'job["ranks"] == 6 and len(job["pairs"]) == 6 and not job["problems"]
    and [(p["first"], p["second"]) for p in job["pairs"] if "problem" in p] == [("node1", "node2")]
    and [(p["first"], p["second"]) for p in job["pairs"] if p.get("low_bandwidth")] == [("node0", "node3")]
    and job["pairs"][2]["backward_bytes_per_second"] < 1e6 < job["pairs"][2]["forward_bytes_per_second"]
    and job["differences"]["/dev/shm"]["64 MiB"] == ["node2"]
    and "--shm-size" in hosts[2]["limits"]["/dev/shm"]["advice"]'
}

case_pairs_as_text_at_a_tracker() {
  export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + $$ % 10000)) WORLD_SIZE=2 TUTTI_SOCKET_IFNAME=lo
  RANK=1 TUTTI_HOST_ID=b TUTTI_IB_SL=3 "${report[@]}" --timeout 60 >"$scratch/second" &
  RANK=0 TUTTI_HOST_ID=a exits 0 "${report[@]}" --timeout 60
  wait $!
  [[ ! -s $scratch/second ]] || fail "rank 1 printed a report too"
  expect 1 '^TUTTI_IB_SL +absent on .*/0; 3 on .*/1$'
  expect 1 '/0 - .*/1 +[0-9.]+ us +[0-9.]+ .B/s +[0-9.]+ .B/s +OKAY'
}

case_failed_init_still_gives_a_report() {
  on_pretend_hosts --hosts 2
  exits 1 "${launch[@]}" -n 1 "${report[@]}" --timeout 60 : -n 1 env TUTTI_SOCKET_IFNAME=wrong "${report[@]}" --timeout 60
  expect 1 '^plugin socket'
  expect 1 '^FAIL +The job did not start.*rank 1 \(node1\)'
  output=$(<"$scratch/errors")
  expect 1 'rank 1 \(node1, eth0 10\.77\.0\.2/24\)'
}

"case_$2"
