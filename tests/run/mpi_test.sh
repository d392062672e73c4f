#!/usr/bin/env bash
# `tutti run` over $MPIRUN, or the mpirun that PATH gives, on three pretend hosts that nothing outside can reach.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
mpirun=${MPIRUN:-mpirun}
command -v "$mpirun" >/dev/null || skip "$mpirun is missing. Install openmpi-bin and mpich."
if [[ $mpirun == mpirun.mpich ]]; then use_mpich_module; fi
on_pretend_hosts 3 "$2"

# Like ssh, it starts the remote shell without the variables of the job. TMPDIR stands for a disk of the host's own: in
# /tmp, the daemons of clusters that run side by side would remove each other's session folders.
cat >remote-shell <<END
#!/usr/bin/env bash
while [[ \$1 == -* ]]; do shift; done
exec env -i "HOME=$work" "PATH=$PATH" "TMPDIR=$TMPDIR" "NETNS_CLUSTER=$NETNS_CLUSTER" \\
  "$cluster" --on "\${1/10.77.0.[123]/node\$((\${1: -1} - 1))}" "\${@:2}"
END
chmod +x remote-shell
export OMPI_MCA_plm_rsh_agent=$work/remote-shell PRTE_MCA_plm_ssh_agent=$work/remote-shell
export HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$work/remote-shell
unset OMPI_MCA_orte_default_hostfile PRTE_MCA_prte_default_hostfile OMPI_ALLOW_RUN_AS_ROOT
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp UCX_TLS=self,tcp
# Without the pauses between its signals, mpirun leaves a shim no time to tidy up.
export OMPI_MCA_odls_base_sigkill_timeout=0
run=("$tutti" run --launcher "$mpirun" --oversubscribe -x ASAN_OPTIONS -x "TSAN_OPTIONS=${TSAN_OPTIONS:-}")

case_remote_ranks() {
  export TUTTI_SECRET='open sesame' TUTTI_TASK_ID='$a "b"'
  exits 0 "${run[@]}" --hosts node2:2,node0 --net socket --tag-output sh -c '
    echo $(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR $TUTTI_NET_PLUGIN $TUTTI_TASK_ID
    echo "$TUTTI_SECRET" >secret.$RANK
    grep -l "open.se[s]ame" /proc/[0-9]*/cmdline
    exec "$0" init-again' "$worker"
  has_line '[1] node2 1/3 1/2 node2 socket $a "b"'
  has_line '[2] node0 2/3 0/1 node2 socket $a "b"'
  expect 3 passed
  expect 0 '\] /proc/.*cmdline'
  [[ $(<secret.0) == "$TUTTI_SECRET" ]] || fail "the secret did not arrive"
  arguments_arrive 2 "${run[@]}" --hosts node1,node2
}

case_path_of_a_virtual_environment_stays_first() {
  PATH=$work/venv/bin:$PATH exits 0 "${run[@]}" --hosts node0,node1 sh -c 'echo "first: ${PATH%%:*}"'
  expect 2 "^first: $work/venv/bin$"
}

case_variables_of_plugins() {
  UCX_LOG_LEVEL=error FI_PROVIDER=tcp OFI_NCCL_PROTOCOL=SENDRECV \
    exits 0 "${run[@]}" --hosts node1 sh -c 'echo $UCX_LOG_LEVEL $FI_PROVIDER $OFI_NCCL_PROTOCOL'
  has_line 'error tcp SENDRECV'
}

case_torch_and_nccl() {
  use_nccl_probe
  LD_PRELOAD=libm.so.6 exits 0 "${run[@]}" --hosts node0,node1 --torch --nccl \
    sh -c 'echo "$TUTTI_TORCH ${LD_PRELOAD%%:*} $("$0")"' "$probe"
  expect 2 "^1 libm.so.6 Tutti's NCCL$"
}

# The ranks then meet as under torchrun.
case_launcher_of_another_mpi() {
  TUTTI_PLUGIN_PATH='' exits 0 "${run[@]}" --hosts node1,node2 "$worker" world
  expect 2 '^rank [01] of 2$'
}

case_rank_table() {
  exits 0 "${run[@]}" --rank-table "$samples/rank_table.json" \
    sh -c 'test -f "$RANK_TABLE_FILE" && echo $(hostname) $RANK $RANK_ID/$RANK_SIZE $LOCAL_RANK $DEVICE_ID'
  has_line 'node2 0 0/3 0 4'
  has_line 'node1 1 1/3 0 1'
  has_line 'node2 2 2/3 1 6'
}

# Long names make the list too long for the command line.
case_long_host_list() {
  local long rank hosts=()
  long=$(printf '%060d.' 1 2 3 4)
  echo "10.77.0.3 node2.${long}a" >>/etc/hosts
  echo "10.77.0.2 node1.${long}a" >>/etc/hosts
  sed -i 's/^exec env/set -- "${1%%.0000*}" "${@:2}"\n&/' remote-shell
  hosts=(--hosts "node2.${long}a:33,node1.${long}a:1")
  exits 0 "${run[@]}" "${hosts[@]}" --dry-run true
  expect 1 '(--hostfile /dev/fd/3|-hosts) '
  exits 0 "${run[@]}" "${hosts[@]}" sh -c 'echo $(hostname) $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE'
  for rank in 0 32; do has_line "node2 $rank $rank/33"; done
  has_line 'node1 33 0/1'
}

case_first_failure() {
  exits 7 "${run[@]}" --hosts node0,node1 sh -c '[ $RANK = 0 ] && exec sleep 100; printf "last words" >&2; exit 7'
  expect 1 'rank 1 on node1 failed first: it exited with status 7.$'
  expect 1 'last words'
  expect 0 $'\x1e'
}

case_survivors_go_on() { survivors_go_on "${run[@]}" --tag-output; }

stop_with() {
  in_background "${run[@]}" --hosts node0,node1 bash -c "$family; exec sleep 100"
  await 2 ready
  kill "-$1" $job
  job_exits $((128 + $(kill -l "$1")))
  nothing_is_left 20
}
case_interrupt_leaves_nothing() { stop_with INT; }
case_kill_leaves_nothing() { stop_with KILL; }

case_ctrl_z() { ctrl_z_pauses "${run[@]}" --hosts node0,node1; }
case_background() { goes_on_in_the_background "${run[@]}" --hosts node0,node1; }
case_nohup() { survives_hangup "${run[@]}" --hosts node0,node1; }

case_sigusr2() {
  in_background "${run[@]}" --hosts node1 sh -c 'trap "echo got USR2" USR2; echo ready; until [ -e go ]; do sleep 0.02; done'
  await 1 ready
  kill -USR2 $job
  if [[ $("$mpirun" --version) == HYDRA* ]]; then await 1 'cannot pass on signal 12'; else await 1 'got USR2'; fi
  touch go
  job_exits 0
}

# Another launcher's variables, without its server: all that an MPI sees of a launcher that it does not understand.
case_wrong_launcher() {
  local foreign=(PMI_SIZE=2 PMI_RANK=0 MPI_LOCALNRANKS=2) program
  unset TUTTI_PLUGIN_PATH
  has_module openmpi || foreign=(OMPI_COMM_WORLD_SIZE=2)
  for program in "$build/bin/job_mpi_worker" "$worker init-again"; do
    # shellcheck disable=SC2086
    exits 1 env "${foreign[@]}" OMPI_MCA_ess_singleton_isolated=1 $program
    expect 1 'wrong launcher'
  done
}

"case_$2"
