# shellcheck shell=bash
# Runs on: slurm-cluster --hosts 3

# What stands in for ssh outside an allocation.
export OMPI_MCA_plm_rsh_agent="$SOURCE/tests/tools/netns-cluster --on"
export PRTE_MCA_plm_ssh_agent=$OMPI_MCA_plm_rsh_agent

# The page needs no Python. With it, `tutti report` would import PyTorch on every host, against a time limit.
PATH=${PATH#*/venv/bin:}
