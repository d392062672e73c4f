#!/usr/bin/env bash
# Real mpirun jobs on this host. Usage: jobs_test.sh BUILD_FOLDER CASE
set -euo pipefail
# shellcheck source=tests/jobs/checks.sh
source "$(dirname "$0")/checks.sh"
build=$1
worker=$build/bin/job_worker
mpirun=$here/../programs/mpirun-loopback
command -v mpirun >/dev/null || skip "mpirun is missing. Install openmpi-bin."

outlive=(--mca orte_enable_recovery 1 --mca orte_abort_on_non_zero_status 0 --mca orte_allowed_exit_without_sync 1)

case_collectives() {
  succeeds "$mpirun" 5 "$worker" collectives
  expect 5 'shares its host with 4'
  succeeds "$mpirun" 3 -x TUTTI_SHM=0 "$worker" collectives
  expect 3 passed
}

case_init_again() {
  succeeds "$mpirun" 2 "$worker" init-again
  expect 2 passed
}

case_first_send_then_finalize() {
  succeeds "$mpirun" 3 "$worker" send-once
  expect 3 passed
}

case_forked_child_is_cut_off() {
  succeeds "$mpirun" 2 "$worker" fork
  expect 2 passed
}

case_no_payload_through_mpi() {
  succeeds "$mpirun" 4 "$build/bin/job_mpi_worker"
  expect 4 passed
  output=$(nm -D --undefined-only "$build"/lib/tutti/libtutti-mpi-*.so | grep -iE 'MPI_.*(send|cast|gather|scatter|reduce|alltoall|scan|put|accumulate|file)')
  expect 3 .
  expect 3 ' MPI_(Isend|Iallgatherv?)$'
}

# TCP, on which a long message moves only within MPI's calls.
guest() {
  succeeds "$mpirun" 2 --mca pml ob1 -x TUTTI_TIMEOUT=60 "${@:3}" env OMPI_MCA_btl=self,tcp "$build/bin/job_mpi_guest" "$1" "$2"
  expect 2 passed
}

case_programs_mpi_moves_during_waits() {
  guest waits single
  start "$build/bin/tutti" tracker -n 2 --host 127.0.0.1 --timeout 120
  await 1 TUTTI_TRACKER
  guest waits funneled -x "$output" -x TUTTI_SHM=0
}

case_programs_mpi_keeps_its_thread_level() {
  for level in funneled serialized multiple; do guest threads $level; done
}

case_programs_mpi_messages_are_untouched() { guest messages single; }

case_absent_rank_is_named() {
  fails "$mpirun" 4 -x TUTTI_TIMEOUT=2 "$build/bin/job_mpi_worker" absent
  expect some 'failed: init: rank 2 did not arrive within 2 s'
}

case_dead_rank_is_named() {
  for scenario in killed exits orphan; do
    for shm in 1 0; do
      output=$("$mpirun" 4 "${outlive[@]}" -x TUTTI_SHM=$shm -x TUTTI_TIMEOUT=5 "$worker" $scenario 2>&1) || true
      expect 3 '^survivor: .*rank 1 \(.*(has|cannot)'
      expect 3 passed
    done
  done
}

case_training_survives_lost_ranks() {
  local victims left
  for victims in 0 3 '2 0' '4 0 1'; do
    read -ra victims <<<"$victims"
    left=$((5 - ${#victims[@]}))
    output=$("$mpirun" 5 "${outlive[@]}" -x TUTTI_SHM=$((left % 2)) "$build/bin/example_survive" "${victims[@]}" 2>&1) || true
    expect $left "finished with $left ranks: y = 3.0000 x \+ 1.0000"
    expect 0 'time limit'
  done
}

case_stopped_rank_is_named_once_and_may_come_back() {
  start "$mpirun" 4 -x TUTTI_TIMEOUT=6 "$worker" until-told
  await 4 runs
  kill -STOP "$(pid_of 2)"
  await 1 'warn health: all_reduce #[0-9]+ .*for world rank 2 .*does not answer.*last known call is all_reduce'
  kill -CONT "$(pid_of 2)"
  finish
  expect 1 ' tutti '
  expect 4 passed
}

case_killed_job_leaves_nothing_behind() {
  local sockets
  start "$mpirun" 3 "$worker" until-told
  await 3 runs
  # Nothing that a rank has open or mapped has a name in a file system, but for MPI's own and the libraries.
  output=$(grep -h ' rw-s ' "/proc/$(pid_of 0)/maps" | grep -vE 'vader_segment|/ompi\.|/pmix')
  expect some 'memfd:tutti-segment'
  expect 0 ' /([^m]|m[^e])'
  sockets=$(find "/proc/$(pid_of 0)/fd" -lname 'socket:*' -printf '%l\n' | tr -dc '0-9\n' | grep -wFf - /proc/net/unix |
    grep -oE '@tutti-.*')
  pid_of '[0-9]+' | xargs kill -KILL || true
  wait "$job" || true
  output=$(grep -Ff <(echo "$sockets") /proc/net/unix || true)
  expect 0 tutti
  succeeds "$mpirun" 3 "$worker" send-once
}

case_suspended_job_is_no_fault() {
  start "$mpirun" 3 -x TUTTI_TIMEOUT=2 "$worker" until-told
  await 3 runs
  touch "$PAUSE_FILE"
  sleep 0.2
  pid_of '[0-9]+' | xargs kill -STOP
  rm "$PAUSE_FILE"
  sleep 3
  pid_of '[0-9]+' | xargs kill -CONT
  finish
  expect 0 ' tutti '
}

case_shrink_leaves_out_a_stopped_rank() {
  start "$mpirun" 3 "${outlive[@]}" -x TUTTI_TIMEOUT=2 "$worker" shrink
  await 3 runs
  kill -STOP "$(pid_of 0)"
  await 2 'goes on with 2'
  kill -CONT "$(pid_of 0)"
  await 1 'rank 0 stops'
}

case_status_of_a_running_and_a_failed_job() {
  local history id
  history=$(mktemp -d)
  start "$mpirun" 3 -x TUTTI_HISTORY_DIR="$history" -x TUTTI_TIMEOUT=5 "$worker" until-told
  await 3 runs
  touch "$PAUSE_FILE"
  sleep 0.7
  # Only this job is asked, whatever else the user is running.
  id=$(find "/proc/$(pid_of 0)/fd" -lname 'socket:*' -printf '%l\n' | tr -dc '0-9\n' | grep -wFf - /proc/net/unix |
    sed -nE 's/.*@tutti-status-[0-9]+-([0-9a-f]+)-0$/\1/p')
  succeeds "$build/bin/tutti" status --job "$id"
  expect 1 "^ +1 .* $(pid_of 1) +last call: all_reduce"
  expect 1 'world ranks 0,2 have waited [0-9.]+ s for world rank 1 '
  succeeds "$build/bin/tutti" status --job "$id" --json
  output=$(tr -d ' \n' <<<"$output")
  expect 1 '"format_version":1.*"awaited":\[\{"rank":1,"waiting_ranks":\[0,2\]'

  await 1 'failed: .*TUTTI_TIMEOUT'
  wait "$job" || true
  succeeds "$build/bin/tutti" status "$history"
  expect 1 '^Failed: all_reduce .*for world rank 1 '
  truncate -s 100 "$history"/*-0.json
  fails "$build/bin/tutti" status "$history"
  expect 1 '-0\.json: .*line [0-9]+'
  rm -r "$history"
}

case_attach_forbidden() {
  succeeds "$mpirun" 3 --mca btl_vader_single_copy_mechanism none -x TUTTI_DEBUG=info "$worker" collectives-without-attach
  expect some 'through slots'
  expect 0 'by cross-memory attach'
  succeeds "$mpirun" 3 "$worker" forbid-attach-midway
  expect 3 passed
}

first_cpu() { awk '/Cpus_allowed_list/ {split($2, cpus, /[-,]/); print cpus[1]}' /proc/self/status; }

case_five_ranks_on_one_core() {
  succeeds "$mpirun" 5 --bind-to none taskset -c "$(first_cpu)" "$worker" barriers
  expect 5 passed
}

case_stream_on_a_bound_rank() {
  succeeds "$mpirun" 2 --bind-to core:overload-allowed "$worker" overlap
  expect 2 passed
}

case_memory_is_bounded() {
  [[ $(ldd "$worker") != *lib[at]san* ]] || skip "a sanitizer's own memory would count."
  for shm in 1 0; do
    succeeds "$mpirun" 4 -x TUTTI_SHM=$shm "$worker" memory
    expect 4 passed
  done
}

"case_$2"
