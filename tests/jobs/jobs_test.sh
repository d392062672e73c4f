#!/usr/bin/env bash
# Real mpirun jobs on this host. Usage: jobs_test.sh BUILD_FOLDER CASE
set -euo pipefail
source "$(dirname "$0")/checks.sh"
build=$1
worker=$build/bin/job_worker
mpirun=$here/../programs/mpirun-loopback
command -v mpirun >/dev/null || skip "mpirun is missing. Install openmpi-bin."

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
  expect 2 .
  expect 2 ' MPI_(Isend|Iallgather)$'
}

case_absent_rank_is_named() {
  fails "$mpirun" 4 -x TUTTI_TIMEOUT=2 "$build/bin/job_mpi_worker" absent
  expect some 'failed: init: rank 2 did not arrive within 2 s'
}

case_dead_rank_is_named() {
  for scenario in killed exits orphan; do
    for shm in 1 0; do
      output=$("$mpirun" 4 --mca orte_enable_recovery 1 --mca orte_abort_on_non_zero_status 0 \
        --mca orte_allowed_exit_without_sync 1 -x TUTTI_SHM=$shm -x TUTTI_TIMEOUT=5 "$worker" $scenario 2>&1) || true
      expect 3 '^survivor: all_reduce #[0-9]+ on group "world": .*rank 1 \(.*(has|cannot)'
      expect 3 passed
    done
  done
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
  ! ldd "$worker" | grep -qE 'lib[at]san' || skip "a sanitizer's own memory would count."
  for shm in 1 0; do
    succeeds "$mpirun" 4 -x TUTTI_SHM=$shm "$worker" memory
    expect 4 passed
  done
}

"case_$2"
