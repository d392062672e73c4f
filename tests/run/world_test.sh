#!/usr/bin/env bash
# Which world tutti_init joins, under nested launchers and with variables that are incomplete. Everything runs on two
# pretend hosts with Slurm, which nothing outside can reach.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
on_slurm 2 "$2"

export TUTTI_TIMEOUT=60 TUTTI_SOCKET_IFNAME=eth WORKER=$worker COMMAND=$tutti
local_run=("$tutti" run --launcher local)
mpirun=(mpirun --oversubscribe --mca pml ob1 --mca btl 'self,tcp' --mca mpi_yield_when_idle 1 --host node0:4)
srun=(srun --nodelist node0 --nodes 1 --ntasks)
master=(MASTER_ADDR=127.0.0.1 MASTER_PORT=29500)

needs_open_mpi() {
  has_module openmpi || skip "Tutti was built without Open MPI."
}

# It starts RANKS copies of a command with the variables that torchrun 2 gives, and loads no PyTorch for that.
cat >like-torchrun <<'END'
#!/usr/bin/env bash
for ((rank = 0; rank < $1; ++rank)); do
  RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$1 LOCAL_WORLD_SIZE=$1 MASTER_ADDR=localhost MASTER_PORT=$((20000 + $$ * 10 % 9000)) \
    TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0 TORCHELASTIC_ERROR_FILE=$$/$rank/error.json "${@:2}" &
done
for job in $(jobs -p); do wait "$job" || exit; done
END
chmod +x like-torchrun

# worlds COUNT SIZE COMMAND...: the command, with the worker after it, gives that many worlds of that size.
worlds() {
  exits 0 "${@:3}" "$worker" world
  expect $(($1 * $2)) '^rank [0-9]+ of'
  expect "$1" "^rank $(($2 - 1)) of $2$"
}

# refused PATTERN VARIABLE...
refused() {
  exits 1 env "${@:2}" "$worker" world
  expect 1 "^failed: .*$1"
}

case_innermost_launcher_counts() {
  worlds 2 3 "${srun[@]}" 2 ./like-torchrun 3
  worlds 2 1 "${srun[@]}" 2 ./like-torchrun 1
  worlds 2 3 ./like-torchrun 2 "${srun[@]}" 3
  worlds 2 2 ./like-torchrun 2 "${local_run[@]}" -n 2
  worlds 2 2 "${local_run[@]}" -n 2 ./like-torchrun 2
  worlds 2 3 "${local_run[@]}" -n 2 "${srun[@]}" 3
  worlds 2 2 "${srun[@]}" 2 "$tutti" run -n 2
}

case_innermost_launcher_counts_with_mpirun() {
  needs_open_mpi
  worlds 2 2 "${mpirun[@]}" -n 2 ./like-torchrun 2
  worlds 2 2 "${mpirun[@]}" -n 2 "$tutti" run -n 2
  worlds 1 3 "${mpirun[@]}" -n 1 "${srun[@]}" 3
  worlds 1 3 ./like-torchrun 1 "${mpirun[@]}" -n 3
  worlds 1 3 "${local_run[@]}" -n 1 "${mpirun[@]}" -n 3
}

case_mpirun_within_a_rank_is_refused() {
  needs_open_mpi
  [[ $(mpirun --version) == *') 4.'* ]] || skip "only Open MPI 4 refuses it."
  exits 1 "${mpirun[@]}" -n 1 "$tutti" run --hosts node1 true
  expect 1 "is rank 0 of an mpirun, .* Run 'tutti run' once"
}

case_changed_variables_are_no_launcher() {
  needs_open_mpi
  local pod=(env "${master[@]}" RANK=0 WORLD_SIZE=1)
  worlds 1 2 ./like-torchrun 1 "${mpirun[@]}" -n 2 -x MASTER_PORT=29501
  worlds 1 2 ./like-torchrun 1 "${mpirun[@]}" -n 2 sh -c 'MASTER_PORT=29501 "$@"; exit $?' -
  worlds 2 2 ./like-torchrun 2 "${mpirun[@]}" -n 2 -x RANK=0 -x WORLD_SIZE=1
  worlds 1 2 "${pod[@]}" "${mpirun[@]}" -n 2 -x MASTER_PORT=29501
  worlds 1 2 "${mpirun[@]}" -n 2 -x WORLD_SIZE=1
  worlds 2 1 ./like-torchrun 1 "${mpirun[@]}" -n 2 ./like-torchrun 1
}

case_process_with_a_title() {
  export WORKER_SETS_TITLE=1
  worlds 1 2 ./like-torchrun 1 "${srun[@]}" 2
  worlds 2 1 "${srun[@]}" 2 ./like-torchrun 1
  needs_open_mpi
  worlds 1 2 "${local_run[@]}" -n 1 "${mpirun[@]}" -n 2
}

case_signs_of_several_within_one_task() {
  exits 1 "${srun[@]}" 1 env RANK_SIZE=2 "$worker" world
  expect 1 '^failed: .*RANK_SIZE is 2, so there are several ranks'
  exits 1 "${srun[@]}" 1 sh -c 'RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 "$0" world; exit $?' "$worker"
  expect 1 '^failed: .*LOCAL_WORLD_SIZE is 2'
  worlds 2 1 ./like-torchrun 2 "${srun[@]}" 1
  needs_open_mpi
  exits 1 "${mpirun[@]}" -n 1 env MS_WORKER_NUM=2 "$worker" world
  expect 1 '^failed: .*MS_WORKER_NUM is 2'
  worlds 2 1 "${srun[@]}" 2 "${mpirun[@]}" -n 1
}

case_signs_of_several_beside_an_mpi_without_launcher() {
  needs_open_mpi
  local sign
  for sign in RANK=1 RANK_SIZE=4; do
    exits 1 env OMPI_MCA_pml=ob1 OMPI_MCA_btl=self "$sign" "$build/bin/job_mpi_worker" absent
    expect 1 "^failed: .*${sign/=/ is }, so there are several ranks"
  done
}

case_shell_of_srun_with_a_terminal() {
  command -v script >/dev/null || skip "script is missing. Install util-linux."
  # Only the first task has the terminal.
  cat >typed <<'END'
set -m
((SLURM_PROCID == 0)) || exit 0
"$WORKER" world
srun --overlap "$WORKER" world
"$COMMAND" run -n 3 "$WORKER" world
END
  # At the end of its input, script would type a character, whose echo could start any line.
  mkfifo keyboard
  succeeds script -qec "${srun[*]} 4 --pty bash typed" /dev/null <>keyboard
  expect 1 'failed: .*srun --pty.*tutti run -n 4'
  expect 4 '^rank [0-3] of 4'
  expect 3 '^rank [0-2] of 3'
}

# serve_workers COUNT: leaves the tracker's variable in $address.
serve_workers() {
  in_background "$tutti" tracker -n "$1" --host 127.0.0.1 --until signal
  await 1 TUTTI_TRACKER
  address=$output
}

case_parent_and_child_are_both_workers() {
  serve_workers 2
  exits 0 env "$address" "$worker" parent-and-child
  expect 2 '^passed'
  kill $job
}

case_rank_starts_workers_for_another_tracker() {
  serve_workers 3
  export CHILD="for i in 1 2 3; do $address \"\$WORKER\" world & done; wait"
  exits 0 "${srun[@]}" 2 "$worker" run-child
  expect 6 '^rank [0-2] of 3$'
  if has_module openmpi; then
    exits 0 "${mpirun[@]}" -n 1 "$worker" run-child
    expect 6 '^rank [0-2] of 3$'
  fi
  kill $job
}

case_tutti_run_keeps_the_users_tracker() {
  needs_open_mpi
  in_background "$tutti" tracker -n 2 --host 127.0.0.1 --timeout 30
  await 1 TUTTI_TRACKER
  worlds 1 2 env "$output" "$tutti" run --launcher mpirun -n 2
  job_exits 0
  worlds 1 2 "${local_run[@]}" -n 1 "$tutti" run --launcher mpirun -n 2
}

case_variables_that_a_script_derives_keep_the_world() {
  worlds 1 3 env "${master[@]}" WORLD_SIZE=3 "${srun[@]}" 3
  worlds 1 3 env "${master[@]}" "${srun[@]}" 3 sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec "$@"' -
  worlds 1 1 env SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0 RANK=-1 LOCAL_RANK=-1
  in_background "$tutti" tracker -n 3 --host 127.0.0.1
  await 1 TUTTI_TRACKER
  local address=$output
  env "$address" "$worker" world >/dev/null &
  exits 0 env "$address" "${srun[@]}" 2 "$worker" world
  expect 2 'of 3$'
  job_exits 0
}

case_incomplete_or_contradictory_variables() {
  refused 'WORLD_SIZE is 2, but without RANK, MASTER_ADDR, MASTER_PORT' WORLD_SIZE=2
  refused 'without MASTER_PORT' WORLD_SIZE=2 RANK=0 MASTER_ADDR=node0
  refused 'WORLD_SIZE=two is not a number' WORLD_SIZE=two
  refused 'RANK=2 is not a number from 0 to 1' "${master[@]}" WORLD_SIZE=2 RANK=2
  refused 'LOCAL_WORLD_SIZE=3' "${master[@]}" WORLD_SIZE=2 RANK=0 LOCAL_WORLD_SIZE=3
  refused 'LOCAL_WORLD_SIZE is 4, .*WORLD_SIZE is 1' "${master[@]}" WORLD_SIZE=1 RANK=0 LOCAL_WORLD_SIZE=4
  local sign
  for sign in RANK=1 LOCAL_RANK=1 SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=1 PMI_RANK=1 RANK_SIZE=2; do
    refused "${sign/=/ is }, so there are several ranks.*unset ${sign%=*}" "$sign"
  done
  local step=(SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID=0)
  refused 'without SLURM_STEP_NODELIST.*tutti run' "${step[@]}"
  refused 'look for it on node0.*Set MASTER_ADDR' "${step[@]}" 'SLURM_STEP_NODELIST=node[0-1]' SLURM_NODEID=1
  refused 'SLURM_STEP_NODELIST: .*lacks a \]' "${step[@]}" 'SLURM_STEP_NODELIST=node[0-'
  exits 1 env "${master[@]}" RANK=0 WORLD_SIZE=1 "${srun[@]}" 2 "$worker" world
  expect some 'task [01] of 2, but it has RANK=0 and WORLD_SIZE=1'
}

# children_are_refused LAUNCHER...: in mid-job, as an orphan and after finalize. A launcher of their own starts them.
children_are_refused() {
  export CHILD='"$WORKER" world; (sh -c "sleep 0.05; exec \"$WORKER\" world" &) | cat
    "$COMMAND" run --launcher local -n 3 "$WORKER" world'
  exits 0 "$@" "$worker" run-child
  expect 4 '^failed: .*inherited the variables of a rank'
  expect 6 '^rank [0-2] of 3$'
  expect 2 '^rank [01] of 2$'
}

case_child_of_a_rank() {
  children_are_refused "${local_run[@]}" -n 2
  children_are_refused ./like-torchrun 2 setsid -w
  children_are_refused "${srun[@]}" 2 setsid -w
  in_background "$tutti" tracker -n 2 --host 127.0.0.1 --until signal
  await 1 TUTTI_TRACKER
  children_are_refused env "$output" bash -c 'set -m; "$@" & "$@"; wait' -
  kill $job
}

case_child_of_an_mpi_rank() {
  needs_open_mpi
  children_are_refused "${mpirun[@]}" -n 2
}

case_wrapper_runs_one_program_after_another() {
  local twice=(sh -c '"$0" init-again && "$0" "$@"; exit $?')
  worlds 1 2 "${local_run[@]}" -n 2 "${twice[@]}"
  worlds 1 2 ./like-torchrun 2 "${twice[@]}"
  worlds 1 2 "${srun[@]}" 2 "${twice[@]}"
}

"case_$2"
