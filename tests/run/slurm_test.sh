#!/usr/bin/env bash
# Programs and `tutti run` under Slurm, whose daemons run on three pretend hosts of eight CPUs each.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
[[ $2 != node_names_* ]] || export NODE_PREFIX=n
on_slurm 3 "$2"
export TUTTI_TIMEOUT=60 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp UCX_TLS=self,tcp
whole=(salloc --quiet -N 3 -n 24)
run=("$tutti" run --launcher srun)

# meets_by BOOTSTRAP COMMAND...: the command, with the worker after it, gives one world of three.
meets_by() {
  TUTTI_DEBUG=info exits 0 "${@:2}" "$worker" world
  # MPICH turns buffering off, so a line may follow a part of another rank's.
  expect 3 'rank [0-2] of 3$'
  expect some "started by (a )?$1"
}

case_each_mpi_type() {
  local type with_pmix=tracker with_pmi2=tracker
  if has_module openmpi; then with_pmix=MPI; fi
  if has_module mpich; then with_pmi2=MPI; fi
  for type in none cray_shasta; do meets_by tracker srun -N 2 -n 3 --mpi=$type; done
  meets_by $with_pmix srun -N 2 -n 3 --mpi=pmix
  meets_by $with_pmi2 srun -N 2 -n 3 --mpi=pmi2
  for type in none pmi2 pmix; do SLURM_MPI_TYPE=$type meets_by '' "${whole[@]}" "$tutti" run -n 3; done
}

case_pmi2_with_mpich() {
  use_mpich_module
  meets_by MPI srun -N 2 -n 3 --mpi=pmi2
}

# As a wheel's do where no MPI is installed.
case_mpi_modules_that_do_not_load() {
  local modules=$PWD/modules
  mkdir "$modules"
  touch "$modules"/libtutti-mpi-{openmpi,mpich}.so
  export TUTTI_PLUGIN_PATH=$modules
  meets_by tracker srun -N 2 -n 3 --mpi=pmix
  meets_by tracker "${whole[@]}" "$tutti" run -n 3
  # The modules are its failure. It must not start MPI either, which this variable would make abort.
  OMPI_MCA_pml=missing exits 1 srun -N 2 -n 2 --mpi=pmix "$tutti" report --python true
  expect 1 '^2 ranks on 2 hosts'
}

case_mpi_type_of_an_outer_step() {
  local type
  for type in pmi2 pmix; do
    TUTTI_PLUGIN_PATH=$mpich_modules meets_by tracker "${whole[@]}" srun -N 1 -n 1 --mpi=$type srun --overlap -N 2 -n 3 --mpi=none
  done
}

case_torchrun_on_each_node() {
  local torchrun=$here/../../.venv/bin/torchrun
  [[ -x $torchrun ]] || skip "torchrun is missing. ./dev test installs it."
  exits 0 srun -N 2 --ntasks-per-node=1 --mpi=pmix sh -c 'exec "$0" --nnodes 2 --node-rank $SLURM_NODEID \
    --master-addr node0 --nproc-per-node 2 --no-python "$@"' "$torchrun" "$worker" world
  expect 4 '^rank [0-3] of 4$'
}

case_variables_and_arguments() {
  exits 0 "${whole[@]}" "$tutti" run -n 4 sh -c 'echo $(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR'
  has_line 'node0 1/4 1/2 node0'
  has_line 'node2 3/4 0/1 node0'
  arguments_arrive 2 "${run[@]}" --hosts node1,node2
}

# places DISTRIBUTION NODE_OF_EACH_RANK OPTION...: within the command in $around.
places() {
  exits 0 "${around[@]}" "${run[@]}" "${@:3}" --dry-run true
  expect 1 " --distribution=$1 "
  exits 0 "${around[@]}" "${run[@]}" "${@:3}" sh -c 'echo task $SLURM_PROCID $RANK $(hostname)'
  [[ $(grep ^task <<<"$output" | sort -n -k 2 | awk '$2 == $3 { printf "%s", substr($4, 5) }') == "$2" ]] ||
    fail "the ranks are not on the nodes $2"
}

regular_placements() {
  places block,NoPack 11 --hosts node1:2
  places block,NoPack 0022 --hosts node0:2,node2:2
  places block,NoPack 0001122 --hosts 'node[0-2]' -n 7
  places plane=3 0001112 --hosts 'node[0-2]:3' -n 7
  places block,NoPack 000000000111111111 --hosts node0,node1 -n 18 --oversubscribe
  sed 's/10.77.0.3/node0/; s/10.77.0.2/node2/' "$samples/rank_table.json" >table
  places plane=1 020 --rank-table table
}

case_placement_outside_an_allocation() {
  around=()
  regular_placements
}

case_placement_in_an_allocation() {
  around=("${whole[@]}")
  regular_placements
  places arbitrary 2200 --hosts node2:2,node0:2
  places arbitrary 011 --hosts node0:1,node1:2
  # With eight CPUs on one node and one on the other, blocks would be of three ranks and one.
  around=(salloc --quiet -N 2 -n 9 --nodelist 'node[0-1]')
  places arbitrary 0011 --hosts node0:2,node1:2 --oversubscribe
}

case_other_placement_is_refused() {
  exits 1 "${whole[@]}" "${run[@]}" --hosts node0:2,node1:2 --launcher-option=--nodelist=node1,node2 touch started
  expect some 'srun gave the nodes node\[1-2\] these numbers of ranks: 2\(x2\). That is not what the hosts ask for'
  [[ ! -e started ]] || fail "a rank started"
}

case_addresses_and_localhost() {
  echo '10.77.0.3 gamma' >>/etc/hosts
  local setting
  for setting in '' "${whole[*]}"; do
    read -ra around <<<"$setting"
    places block,NoPack 0012 --hosts localhost,node0.example,10.77.0.2,gamma
    exits 2 "${around[@]}" "${run[@]}" --hosts 10.77.0.9 true
    expect 1 '10.77.0.9 is not among the nodes of .*\(node\[0-2\]\)'
  done
  # With this arbitrary distribution, Slurm 22.05's PMIx can leave the ranks in MPI_Init for ever.
  SLURM_MPI_TYPE=none meets_by tracker "${whole[@]}" "${run[@]}" --rank-table "$samples/rank_table.json"
  exits 2 salloc --quiet --nodelist node1 "$tutti" run --hosts localhost true
  expect 1 'this host, node0, is not among the nodes of this Slurm allocation \(node1\)'
}

case_node_names_that_are_no_host_names() {
  export SLURM_MPI_TYPE=none
  meets_by tracker "${whole[@]}" "$tutti" run -n 3
  meets_by tracker "${run[@]}" --hosts n1:2,node2
  exits 0 "${run[@]}" --hosts n1:2,node2 --dry-run true
  expect 1 ' master=node1 '
}

# The allocation is only in Slurm's variables.
case_long_host_list() {
  SLURM_JOB_ID=1 SLURM_JOB_NODELIST='n[00001-12500]' SLURM_JOB_CPUS_PER_NODE='8(x12500)' \
    exits 0 "$tutti" run --hosts 'n[00001-12500]:8' --dry-run true
  expect 1 ' --ntasks=100000 .* --nodelist=/dev/fd/3 --nodes=12500 --distribution=block,NoPack --ntasks-per-node=8 '
  expect 12500 '^n[0-9]{5}$'
}

case_within_a_step() {
  local step=("${whole[@]}" srun -N 1 -n 1)
  meets_by '' "${step[@]}" "$tutti" run -n 3
  meets_by '' srun -n 1 -c 4 --mpi=pmix "$tutti" run -n 3
  exits 0 "${step[@]}" "$tutti" run -n 6 sh -c 'echo $RANK $(hostname)'
  has_line '1 node0'
  exits 1 srun -n 1 "$tutti" run -n 3 true
  expect 1 'More processors requested'
}

# MPICH's launcher starts its proxies with srun.
case_mpich_within_a_step() {
  use_mpich_module
  meets_by MPI "${whole[@]}" srun -N 1 -n 1 "$tutti" run --launcher mpirun.mpich --hosts node0:2,node1
}

# Six ranks, some of which end at once on SIGTERM with a status of their own.
start_ranks() {
  in_background "${whole[@]}" "$tutti" run -n 6 bash -c '((RANK % 2)) && trap "exit 1" TERM
    echo $$ >pid.$RANK; echo $SLURM_JOB_ID >job; echo ready; sleep 100 & wait'
  await 6 ready
}

case_stopped_ranks_are_no_failures() {
  start_ranks
  kill -KILL "$(<pid.2)"
  job_exits 137
  expect 1 'rank 2 on node1 failed first: it was killed by signal 9 [^.]*.$'
  start_ranks
  kill -TERM "$(<pid.4)"
  job_exits 143
  expect 1 'rank 4 on node2 failed first: it was killed by signal 15 [^.]*.$'
  start_ranks
  scancel "$(<job)"
  job_exits 143
  expect 1 'Slurm ended the job with signal 15'
  expect 0 'failed'
}

# The ranks live through one signal, and end with a status of their own on the next.
case_signals_of_scancel() {
  in_background "${run[@]}" --hosts node0,node1 --survive bash -c 'trap "echo warned" VTALRM
    trap "until [ -e go ]; do sleep 0.02; done; exit 1" INT
    echo $SLURM_JOB_ID >job; echo ready; while :; do sleep 0.05; done'
  await 2 ready
  scancel --signal "$(kill -l VTALRM)" "$(<job)"
  await 2 warned
  scancel --signal INT "$(<job).0"
  touch go
  job_exits 130
  expect 1 'Slurm ended the job with signal 2'
  expect 0 'fail'
}

case_survivors_go_on() { survivors_go_on "${run[@]}"; }

case_nothing_is_left() {
  local signal
  for signal in TERM KILL; do
    in_background "${run[@]}" --hosts node0,node1 bash -c "$family; exec sleep 100"
    await 2 ready
    kill -$signal $job
    job_exits $((128 + $(kill -l $signal)))
    nothing_is_left 20
  done
}

case_paused_job_is_killed() {
  echo "$family"'; echo $$ >pid.$RANK; echo ready; exec sleep 100' >rank
  type_at_terminal "${run[@]}" --hosts node0,node1
  await 4 ready
  press_ctrl_z 1
  echo 'kill -KILL %1' >&7
  nothing_is_left 20
}

case_queued_job_outlasts_a_pause() {
  echo 'touch started' >rank
  type_at_terminal "${run[@]}" -n 1 --launcher-option=--hold
  await 1 queued
  printf '\032' >&7
  await 1 Stopped
  scontrol release "$(squeue --noheader --format %i)"
  until [[ -z $(squeue --noheader) ]]; do sleep 0.05; done
  [[ -e started ]] || fail "the job lost its turn"
  echo 'fg; echo "status $?"; exit' >&7
  job_exits 0
  expect 1 'status 0'
}

# before_scontrol COMMANDS: makes a launcher ./srun, for which `tutti run` runs them before each scontrol.
before_scontrol() {
  ln -s "$(command -v srun)" srun
  printf '#!/bin/sh\n%s\nexec scontrol "$@"\n' "$1" >scontrol
  chmod +x scontrol
}

# As when Slurm suspends a batch job, and resumes it before `tutti run` has paused the step.
case_continued_while_pausing() {
  before_scontrol 'kill -CONT $PPID; echo asked >&2'
  echo 'echo ready; until [ -e go ]; do sleep 0.02; done' >rank
  type_at_terminal "$tutti" run --launcher ./srun -n 1
  await 1 ready
  printf '\032' >&7
  await 2 asked
  touch go
  await 1 'last 0'
  close_terminal
}

# A second Ctrl-Z, or the second SIGHUP of a terminal that closes, also reaches the commands that carry the first.
case_ctrl_z() {
  before_scontrol 'kill -TSTP $$; kill -HUP $$'
  ctrl_z_pauses "$tutti" run --launcher ./srun --hosts node0,node1
  ranks_have_tidied_up
}

case_ctrl_c() { ctrl_c_lets_ranks_tidy_up "${run[@]}" --hosts node0,node1; }
case_nohup() { survives_hangup "${run[@]}" --hosts node0,node1; }

"case_$2"
