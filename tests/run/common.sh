# shellcheck shell=bash
# Shared by the tests of `tutti run`, each of which takes BUILD_FOLDER CASE and works in a folder of its own.
# shellcheck disable=SC2034 # The scripts that source this one use its variables.
set -euo pipefail
# shellcheck source=tests/jobs/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../jobs/checks.sh"
# shellcheck source=tests/run/signals.sh
source "$here/../run/signals.sh"
script=$(realpath "$0")
build=$(realpath "$1")
tutti=$build/bin/tutti
worker=$build/bin/job_worker
samples=$here/../run/samples
mock=$here/../run/mock-launcher
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
log=$work/log
mpich_modules=$build/tests/run/mpich
unset "${!SLURM_J@}" "${!SLURM_STEP@}" SLURM_MPI_TYPE TUTTI_SECRET CUDA_VISIBLE_DEVICES
export HOME=$work

# on_pretend_hosts COUNT CASE [TOOL]: runs the case again on the first of them, unless it is there.
on_pretend_hosts() {
  cluster=$(realpath "$here/../tools/netns-cluster")
  export ASAN_OPTIONS=detect_leaks=0
  [[ -z ${NETNS_CLUSTER:-} ]] || return 0
  command -v ip >/dev/null || skip "ip is missing. Install iproute2."
  unshare --net --pid --fork --mount-proc true 2>/dev/null || skip "pretend hosts need root, with network namespaces."
  "${3:-$cluster}" --hosts "$1" "$script" "$build" "$2"
  exit
}

# on_slurm COUNT CASE: likewise, with Slurm's daemons on them.
on_slurm() {
  PATH=$PATH:/usr/sbin hash srun slurmctld slurmd munged 2>/dev/null ||
    skip "Slurm is missing. Install slurm-client, slurmctld, slurmd and munge."
  on_pretend_hosts "$1" "$2" "$here/../tools/slurm-cluster"
}

has_module() { [[ -e $build/lib/tutti/libtutti-mpi-$1.so ]]; }

use_mpich_module() {
  [[ -e $mpich_modules/libtutti-mpi-mpich.so ]] || skip "Debian's MPICH is missing. Install mpich and libmpich-dev."
  [[ $(mpichversion) != *with-pmix* ]] || skip "this MPICH speaks only PMIx, which not even its own launcher does."
  export TUTTI_PLUGIN_PATH=$mpich_modules
}

use_nccl_probe() {
  [[ $(ldd "$tutti") != *lib[at]san* ]] || skip "a library with a sanitizer cannot be preloaded into a shell."
  probe=$build/bin/nccl_probe
}

# exits STATUS COMMAND...
exits() {
  local status=0
  output=$("${@:2}" 2>&1 </dev/null) || status=$?
  ((status == $1)) || fail "exit status $status, not $1, from: ${*:2}"
}

# has_line TEXT: exactly one line is that text.
has_line() { [[ $(grep -cFx -- "$1" <<<"$output") == 1 ]] || fail "no single line is: $1"; }

in_background() {
  : >"$log"
  "$@" >>"$log" 2>&1 &
  job=$!
}

# job_exits STATUS
job_exits() {
  local status=0
  wait "$job" 2>/dev/null || status=$?
  output=$(<"$log")
  ((status == $1)) || fail "the job's exit status is $status, not $1"
}

# A rank with a grandchild that has left its session and ignores signals. Both hold a lock while they live.
# shellcheck disable=SC2016
family='exec 8>>alive; flock -s 8; (setsid sh -c "trap \"\" TERM INT HUP; echo ready; exec sleep 100" &)'

# nothing_is_left SECONDS
nothing_is_left() { flock -x -w "$1" alive true || fail "a process of the job is left"; }

# survivors_go_on COMMAND...: it is `tutti run` on two pretend hosts.
survivors_go_on() {
  # shellcheck disable=SC2016 # The dollars are for the ranks.
  in_background "$@" --hosts node0:2,node1 --survive sh -c 'echo $$ >pid.$RANK; exec "$0" shrink' "$worker"
  await 3 runs
  kill -KILL "$(<pid.2)"
  job_exits 137
  expect 2 'goes on with 2'
  expect 1 'rank 2 on node1 failed first: it was killed by signal 9 [^.]*.$'
}

awkward_arguments=('two  words' '' "it's" '"quoted"' '$HOME' '$(echo x)' '`echo x`' ';' ':' '*' '\n' $'new\nline' '%41'
  '-n' '--mca' 'é')

# arguments_arrive RANKS COMMAND...
arguments_arrive() {
  exits 0 "${@:2}" bash -c 'printf "%s\0" "$@" >"got.$RANK"' - "${awkward_arguments[@]}"
  local rank
  for ((rank = 0; rank < $1; ++rank)); do
    printf '%s\0' "${awkward_arguments[@]}" | cmp - "got.$rank" || fail "rank $rank got other arguments"
  done
}
