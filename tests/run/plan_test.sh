#!/usr/bin/env bash
# What `tutti run` makes of options and files, seen through --dry-run and a mock launcher.
# shellcheck disable=SC2016 # Dollars are for the ranks, or for nobody.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
export MOCK_VERSION='mpirun (Open MPI) 4.1.4'
plan=("$tutti" run --launcher "$mock" --dry-run)

# places HOST_OF_EACH_RANK OPTION...
places() {
  exits 0 "${plan[@]}" "${@:2}" app
  expect 1 " --host $1 "
}

# refuses PATTERN OPTION...
refuses() {
  exits 2 "${plan[@]}" "${@:2}" app
  expect 1 "$1"
}

refuses_hosts() {
  printf '%b' "$2" >hosts
  refuses "$1" --hostfile hosts
}

refuses_table() {
  sed "$2" "$samples/rank_table.json" >table
  refuses "$1" --rank-table table
}

case_host_files() {
  local form six=node1,node1,node0,node2,node2,node2
  for form in open_mpi mpich plain; do
    places $six --hostfile "$samples/$form.hosts"
    { printf '\xef\xbb\xbf' && sed 's/ /\t/g; s/=/ = /; s/$/ \r\n\r/' "$samples/$form.hosts"; } >windows
    places $six --hostfile windows
  done
  printf 'node1:1\rnode0 slots="1"\rnode2\xc2\xa03\rNODE1:1 binding=user:0' >mixed
  places $six --hostfile mixed
  expect 1 'mixed:4: binding= is ignored'
}

case_placement() {
  places a,a,b -n 3 --hosts a:2,b:2,c:2
  places a,a,a,b,b -np 5 --hosts a,b
  refuses 'slots add up to 3.*--oversubscribe' -n 4 --hosts a:2,b:1
  places a,a,a,b,b -n 5 --hosts a:2,b:1 --oversubscribe
  places a,b,b,b -n 4 --hosts 'a max_slots=1,b' --oversubscribe
  refuses 'max_slots' -n 3 --hosts 'a slots=1 max_slots=2' --oversubscribe
}

# As `scontrol show hostnames` expands them.
case_node_lists() {
  places n008,n009,n010,n7,login --hosts 'n[008-010,7],login'
  places r1-n9,r1-n10,r2-n9,r2-n10 --hosts 'r[1-2]-n[9-10]'
  places a1.x,a1.x,a3.x,a3.x,b --hosts 'a[1, 3].x:2, b'
  printf 'a[1-2],b slots=2\r\nc[0]\r\n' >hosts
  places a1,a1,a2,a2,b,b,c0 --hostfile hosts
  refuses 'item 2 of --hosts: "b\[1-2" lacks a \]' --hosts 'a,b[1-2'
  local range
  for range in '' 2-1 a-b 1- -1 1,,2 '[1' 9999999999999; do
    refuses_hosts 'hosts:2: .* no number or rising range' "a\nb[$range]"
  done
  refuses 'is no host name' --hosts 'a1]'
  refuses '1 is a number' --hosts '[1-2]'
}

case_limits_of_files() {
  # A sanitizer reserves terabytes.
  if [[ $(ldd "$tutti") != *lib[at]san* ]]; then ulimit -v 2000000; fi
  refuses 'limit of 32 MiB|no text' --hostfile /dev/zero
  refuses 'limit of 64 MiB|no text' --rank-table /dev/zero
  refuses 'over 1048576 slots' --hosts 'a[1-999999999999]b[1-999999999999]c[1-999999999999]'
  refuses 'item 2 of --hosts: .*over 1048576 slots' --hosts 'a[1-1000000],b[1-1000000]'
  seq -f n%.0f 1048577 >hosts
  refuses 'hosts:1048577: .*at most 1048576 lines' --hostfile hosts
  head -c 2000000 /dev/zero | tr '\0' '[' >long
  refuses 'long:1: .*1 MiB on a line' --hostfile long
  refuses 'long:1: .*nested deeper' --rank-table long
}

# write_table HOSTS: eight ranks on each, with ranks and devices in no order that repeats. `expected` has each rank's.
write_table() {
  awk -v hosts="$1" 'BEGIN {
    srand(1)
    for (i = 0; i < hosts * 8; ++i) { j = int(rand() * (i + 1)); rank[i] = rank[j]; rank[j] = i }
    printf "{\"server_list\": ["
    for (i = 0; i < hosts * 8; ++i) {
      host = "n" int(i / 8) ".invalid"
      if (i % 8 == 0) printf "%s{\"server_id\": \"%s\", \"device\": [", i ? "]},\n" : "", host
      printf "%s{\"device_id\": %d, \"rank_id\": %d}", i % 8 ? "," : "", i % 8, rank[i]
      print rank[i], host, i % 8 >"expected"
    }
    print "]}]}"
  }' >table
  sort -n -o expected expected
}

# The mock starts only the last rank, and keeps the host of each.
case_hosts_of_a_large_job() {
  local last=$((${LARGE_JOB_HOSTS:-3200} * 8 - 1))
  write_table $(((last + 1) / 8))
  for MOCK_VERSION in 'mpirun (Open MPI) 4.1.4' 'HYDRA build details:'; do
    MOCK_RANK=$last exits 0 "$tutti" run --launcher "${mock%-*}-large-launcher" --rank-table table \
      sh -c 'echo $RANK $DEVICE_ID $LOCAL_RANK/$LOCAL_WORLD_SIZE $(env | grep -c ^TUTTI_RUN)'
    has_line "$(awk 'END { print $1, $3 }' expected) 7/8 0"
    cut -d ' ' -f 2 expected | cmp - host-of-rank || fail "$MOCK_VERSION got other hosts"
  done
  MOCK_VERSION='HYDRA build details:' exits 0 "${plan[@]}" --hosts 'n[00001-12500]:8' app
  expect 1 ' -f /dev/fd/3 -n 100000 .* 3<<\.$'
  expect 12500 '^n[0-9]{5}:8$'
}

case_bad_host_files() {
  refuses_hosts 'hosts:4: a is also at hosts:1' 'a slots=2\r\n\r\nb\r\na slots=2\r\n'
  refuses_hosts 'hosts:1: a has both 2 and 4' 'a:2 slots=4'
  refuses_hosts 'hosts:2: "c" after b is no count' 'a\nb c'
  refuses_hosts 'hosts:1: .*several colons' 'fd00::1:4'
  refuses_hosts 'hosts:1: .*"0"' 'a:0'
  refuses_hosts 'hosts:1: .*"99999999999"' 'a slots=99999999999'
  refuses_hosts 'hosts:1: slots=3 is more than max_slots=2' 'a slots=3 max-slots=2'
  refuses_hosts 'names no host' '# Nothing\n'
  refuses_hosts 'UTF-16' '\xff\xfea\x00'
  refuses 'cannot read missing' --hostfile missing
  refuses 'Try --rank-table' --hostfile "$samples/rank_table.json"
  refuses 'item 2 of --hosts: 4 is a number' --hosts a,4
  local name
  for name in -oOption=x 'a;b' '$(b)' '`b`' 'a|b' ../b +n1; do
    refuses 'is no host name' --hosts "$name"
    refuses_hosts 'hosts:2: .* is no host name' "a\n$name"
  done
}

case_rank_tables() {
  places 10.77.0.3,10.77.0.2,10.77.0.3 --rank-table "$samples/rank_table.json"
  expect 1 'master=10.77.0.3 .*devices=4,1,6 '
  { printf '\xef\xbb\xbf// Saved by hand\n' && sed -E 's/"([0-9])"/\1/g; s/$/\r/' "$samples/rank_table.json"; } >windows
  places 10.77.0.3,10.77.0.2,10.77.0.3 --rank-table windows
  sed 's/"server_id": "10.77.0.\(.\)"/"server_id": "rack \1", "server_ip": "192.0.2.\1"/' "$samples/rank_table.json" >table
  places 192.0.2.3,192.0.2.2,192.0.2.3 --rank-table table
  refuses 'the rank table has 3' -n 2 --rank-table windows
  refuses_table 'table:16: rank 0 is also at table:8' 's/"rank_id": "1"/"rank_id": "0"/'
  refuses_table 'table:9: there is a rank 3, but no rank 2' 's/"rank_id": "2"/"rank_id": 3/'
  refuses_table 'table:9: device 4 of 10.77.0.3 already has rank 0' 's/"6"/"4"/'
  refuses_table 'table:9: "rank_id" stands twice' 's/"rank_id": "2"/&, "rank_id": "1"/'
  refuses_table 'table:9: this object lacks "rank_id"' 's/, "rank_id": "2"//'
  refuses_table 'table:9: rank_id is "two"' 's/"rank_id": "2"/"rank_id": "two"/'
  refuses_table 'table:3: server_count is 3' 's/"server_count": "2"/"server_count": 3/'
  refuses_table 'table:14: .* is no host name' 's/10.77.0.2/-oOption/'
  refuses_table 'table:21: the status' 's/completed/initializing/'
  refuses_table 'table:3: this is not JSON' '3s/:/=/'
}

case_usage() {
  exits 0 "$tutti" run --help
  expect some '^  tutti run -n'
  refuses "Did you mean '--hostfile'" --hostfle x
  refuses 'how many ranks'
  refuses 'must be a whole number' -n -1
  refuses 'only one of' --hosts a --hostfile b
  refuses 'TUTTI_TIMEOUT' -n 1 -x TUTTI_TIMEOUT=soon
  refuses 'Export TUTTI_SECRET' -n 1 -x TUTTI_SECRET=x
  exits 2 "${plan[@]}" -n 2
  exits 1 "$tutti" run --launcher local --hosts elsewhere:1 app
  expect 1 'only mpirun or srun'
  MOCK_VERSION=other exits 1 "${plan[@]}" -n 1 app
  expect 1 'is not the launcher of'
}

case_flags_of_each_launcher() {
  export TUTTI_SECRET=sesame TUTTI_DEBUG=info
  local job=(--hosts 'a:2,b:1' --survive --oversubscribe --net ib -x 'A=b c' app --help)
  exits 0 "${plan[@]}" "${job[@]}"
  expect 1 "^A='b c' TUTTI_NET_PLUGIN=ib .*orte_enable_recovery 1 .*-x A .*-x TUTTI_DEBUG .*-x TUTTI_SECRET .*arg=--help$"
  expect 0 sesame
  MOCK_VERSION='mpirun (Open MPI) 5.0.1' exits 0 "${plan[@]}" "${job[@]}"
  expect 1 ' --runtime-options recoverable,error-nonzero-status=false '
  MOCK_VERSION='HYDRA build details:' exits 0 "${plan[@]}" "${job[@]}"
  expect 1 ' -genvall .*-hosts a:2,b:1 -disable-auto-cleanup -n 3 '
  MOCK_VERSION='HYDRA build details:' exits 0 "${plan[@]}" --rank-table "$samples/rank_table.json" app
  expect 1 ' -hosts 10.77.0.3:2,10.77.0.2:1 -rankmap 0,1,0 '
}

"case_$2"
