#!/usr/bin/env bash
# The ucx plugin in mpirun jobs, and under another UCX. Usage: ucx_jobs_test.sh BUILD_FOLDER CASE
set -euo pipefail
source "$(dirname "$0")/../jobs/checks.sh"
build=$1
worker=$build/bin/job_worker
mpirun=$(dirname "$0")/../programs/mpirun-loopback
export UCX_NET_DEVICES=lo

# job TRANSPORT RANKS [MPIRUN_OPTION...] PROGRAM [ARGUMENT...]
job() {
  "$mpirun" "$2" -x UCX_TLS="$1" -x TUTTI_NET_PLUGIN=ucx -x TUTTI_SHM=0 -x TUTTI_DEBUG=info "${@:3}"
}

need_mpi() { [[ -x $worker ]] && command -v mpirun >/dev/null || skip "Open MPI is missing. Install openmpi-bin."; }

collectives_pass() {
  succeeds job "$1" 3 "${@:2}" "$worker" collectives
  expect 3 passed
  expect 6 'Connected to .* through ucx'
  expect 0 'UCX +(WARN|ERROR)'
}

case_collectives() {
  need_mpi
  collectives_pass tcp
  collectives_pass sm
}

case_beside_mpi_on_ucx() {
  need_mpi
  [[ $(ompi_info --parsable) == *mca:pml:ucx:* ]] || skip "This Open MPI was built without UCX."
  collectives_pass tcp,sm,self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any
}

case_first_send_then_finalize() {
  need_mpi
  succeeds job tcp 3 "$worker" send-once
  expect 3 passed
}

case_dead_rank_is_named() {
  need_mpi
  for transport in tcp sm; do
    output=$(job $transport 4 --mca orte_enable_recovery 1 --mca orte_abort_on_non_zero_status 0 \
      --mca orte_allowed_exit_without_sync 1 -x TUTTI_TIMEOUT=5 "$worker" killed 2>&1) || true
    expect 3 '^survivor: all_reduce #[0-9]+ on group "world": .*rank 1 \('
    expect 3 passed
  done
}

case_newest_from_conda_forge() {
  local prefix=$build/conda-ucx
  if [[ ! -e $prefix/fetched ]]; then
    command -v micromamba >/dev/null || skip "micromamba is missing, so conda-forge's UCX cannot be fetched."
    rm -rf "$prefix"
    output=$(timeout 300 micromamba create -y -q -p "$prefix" --override-channels -c conda-forge ucx 2>&1) ||
      skip "conda-forge's UCX cannot be fetched: $output"
    # UCX alone: the environment's other libraries would replace those of the tests and of Open MPI.
    mkdir "$prefix/ucx-only"
    ln -s "$prefix"/lib/libuc[mpst].so* "$prefix/lib/ucx" "$prefix/ucx-only"
    touch "$prefix/fetched"
  fi
  export LD_LIBRARY_PATH=$prefix/ucx-only
  for transport in tcp sm; do
    UCX_TLS=$transport succeeds "$build/bin/tutti-net-conformance" "$build/lib/tutti/libtutti-net-ucx.so" \
      '--gtest_filter=-Slow*'
  done
  succeeds "$build/bin/ucx_test"
  need_mpi
  collectives_pass tcp
  expect 3 "Using UCX $("$prefix/bin/ucx_info" -v | awk 'NR == 1 { print $NF }')"
}

"case_$2"
