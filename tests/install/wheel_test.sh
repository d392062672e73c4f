#!/usr/bin/env bash
# The manylinux wheel in the places where users install it. Usage: wheel_test.sh WHEEL FOLDER CASE
# FOLDER keeps the environment from run to run.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/jobs/checks.sh
source "$root/tests/jobs/checks.sh"
wheel=$(realpath "$1") folder=$(realpath -m "$2")
environment=$folder/environment
python=$environment/bin/python
toolchain=$root/build/wheel/toolchain
unset PYTHONPATH LD_LIBRARY_PATH
export TUTTI_SOCKET_IFNAME=lo TUTTI_TIMEOUT=120 OMP_NUM_THREADS=1
mkdir -p "$folder"
cd "$folder"

sum_program='import numpy, tutti
with tutti.session() as world:
    values = numpy.full(100_001, world.rank + 1.0)
    world.all_reduce(values)
    print(f"the sum is {values.min()}\n", end="")'

torch_program='import torch, torch.distributed as dist
dist.init_process_group("tutti")
values = torch.full([1001], dist.get_rank() + 1.0)
dist.all_reduce(values)
print(f"the sum is {values.min()}\n", end="")
dist.destroy_process_group()'

sums_on_two_ranks() {
  succeeds "$@"
  expect 2 '^the sum is 3\.0$'
}

# These launchers listen on every interface.
in_own_network() { unshare --map-root-user --net bash -ec 'ip link set lo up; exec "$@"' - "$@"; }

install_tutti() { "$python" -m pip install --quiet --force-reinstall --no-deps "$1"; }

make_venv() {
  [[ -x $python ]] || "$1" -m venv "$environment"
  "$python" -m pip install --quiet --no-compile numpy "${@:2}"
  install_tutti "$wheel"
}

case_debian() {
  ((EUID == 0)) || skip "debootstrap needs root."
  if [[ ! -x $environment/usr/bin/python3 ]]; then
    debootstrap --variant=minbase --include=python3-venv bookworm "$environment"
  fi
  rm -rf "$environment/wheels"
  "$root/.venv/bin/pip" download --quiet --only-binary :all: --python-version 3.11 --dest "$environment/wheels" "$wheel"
  inside() {
    unshare --mount --net --pid --fork bash -ec 'ip link set lo up; mount -t proc proc "$1/proc"
      mount --rbind /dev "$1/dev"; mount --rbind /sys "$1/sys"; exec chroot "$@"' - "$environment" "$@"
  }
  inside sh -ec 'python3 -m venv --clear /venv; /venv/bin/pip install --quiet --no-index -f /wheels tutti-ccl'
  sums_on_two_ranks inside /venv/bin/tutti run -n 2 /venv/bin/python -c "$sum_program"
  TUTTI_SHM=0 TUTTI_ENCRYPT=1 sums_on_two_ranks inside /venv/bin/tutti run -n 2 /venv/bin/python -c "$sum_program"
  succeeds inside /venv/bin/tutti run -n 3 /venv/bin/tutti bench all -e 256K -f 32 -n 1 --rounds 1 --brief
  succeeds inside /venv/bin/tutti report --timeout 100
  expect 5 '^(runtime init|plugin socket|binding (python|nccl|rccl)) +OKAY +OKAY'
  expect 1 '^plugin ucx +OKAY'
  expect 3 '^(plugin ib|mpi openmpi|mpi mpich) +OKAY +WARNING +Does not load: lib(ibverbs|mpi)\.so'
}

# The oldest Python, with the oldest C and C++ libraries that the wheel's name promises.
case_glibc() {
  local glibc=$toolchain/main/x86_64-conda-linux-gnu/sysroot/lib64 gcc=$toolchain/old-gcc/lib
  local check='import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
  make_venv "$toolchain/main/bin/python"
  TUTTI_SHM=0 sums_on_two_ranks "$environment/bin/tutti" run --launcher local -n 2 \
    env LD_PRELOAD="$gcc/libstdc++.so.6 $gcc/libgcc_s.so.1" \
    "$glibc/ld-linux-x86-64.so.2" --library-path "$glibc" "$python" -c "$check; $sum_program"
}

case_mpi() {
  make_venv python3
  sums_on_two_ranks "$root/tests/programs/mpirun-loopback" 2 "$python" -c "$sum_program"
  # Debian gives MPICH's library a name of its own.
  ln -sf /usr/lib/x86_64-linux-gnu/libmpich.so.12 "$environment/lib/libmpi.so.12"
  sums_on_two_ranks in_own_network mpiexec.mpich -n 2 "$python" -c "$sum_program"
}

works_beside_conda_torch() {
  local first
  for first in tutti torch; do
    sums_on_two_ranks "$environment/bin/tutti" run -n 2 "$python" -c "import $first; import tutti.torch; $torch_program"
  done
  succeeds "$environment/bin/tutti" report --timeout 100
  expect 1 '^binding torch +OKAY +OKAY'
}

make_conda_environment() {
  command -v micromamba >/dev/null || skip "micromamba is missing, and conda-forge's PyTorch needs it."
  [[ -x $python ]] || micromamba create -q -y -p "$environment" -c conda-forge python=3.13 pytorch-cpu numpy mpich pip
}

case_conda() {
  make_conda_environment
  install_tutti "$wheel"
  works_beside_conda_torch
  sums_on_two_ranks in_own_network "$environment/bin/mpiexec" -n 2 "$python" -c "$sum_program"
}

# WHEEL is the source folder here, which the system's compiler builds against the environment's PyTorch.
case_conda-source() {
  make_conda_environment
  SKBUILD_BUILD_DIR=$folder/build CMAKE_ARGS=-DTUTTI_GPU=OFF install_tutti "$wheel"
  works_beside_conda_torch
}

passes_torch_tests() {
  make_venv python3 "torch==$1.*" pytest expecttest ml_dtypes
  PYTHONDONTWRITEBYTECODE='' "$python" -m pytest -q -m 'not slow' "$root"/tests/python/test_torch*.py
}

case_oldest-torch() { passes_torch_tests 2.9; }
case_newest-torch() { passes_torch_tests 2.16; }

"case_$3"
