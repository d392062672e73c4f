#!/usr/bin/env bash
# Usage: install_test.sh BUILD_FOLDER LIBDIR TGZ|DEB [all]
# Makes the package, unpacks it elsewhere, and uses it as an outside project would. CC, CXX, CFLAGS and CXXFLAGS apply.
# With `all` it builds every example both ways, and not just one or two.
set -euo pipefail
build=$1 libdir=$2 kind=$3 extent=${4:-some}
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() { echo "FAILED: $*" >&2; exit 1; }

# Usage: expect_output TEXT PROGRAM [ARGUMENT...]
expect_output() {
  local output
  [[ $(ldd "$2") == *"$prefix/"*libtutti.so* ]] || fail "$2 does not load the library of the package."
  output=$("$here/../programs/mpirun-loopback" "${ranks:-2}" "${@:2}")
  [[ $output == *"$1"* ]] || fail "$2 printed no '$1' in: $output"
}

unpack() {
  cpack --config "$build/CPackConfig.cmake" -G "$kind" -B "$work/made"
  mkdir "$work/unpacked"
  if [[ $kind == TGZ ]]; then
    tar -xf "$work"/made/tutti-*.tar.gz -C "$work/unpacked" --strip-components=1
    prefix=$work/unpacked
  else
    dpkg-deb -x "$work"/made/tutti_*.deb "$work/unpacked"
    prefix=$work/unpacked/usr
    local depends
    depends=$(dpkg-deb -f "$work"/made/tutti_*.deb Depends)
    [[ $depends == *libsodium*  && ! $depends =~ mpi|hip|verbs|ucx ]] || fail "the package depends on: $depends"
  fi
  rm -r "$work/made"
  examples=$prefix/share/doc/tutti/examples
  if grep -rIlF -e "$build" -e "$work/made" "$prefix"; then fail "these files name a folder that may be gone."; fi
  ls "$prefix"/share/{man/man1/tutti.1,bash-completion/completions/tutti}
}

# Usage: with_pkg_config SOURCE...
with_pkg_config() {
  local compiler=("${CXX:-c++}" -std=c++20) flags
  if [[ $1 == *.c ]]; then compiler=("${CC:-cc}" -std=c99); fi
  read -ra flags <<<"${CFLAGS:-} $(PKG_CONFIG_PATH=$prefix/$libdir/pkgconfig pkg-config --cflags --libs tutti)"
  "${compiler[@]}" -pedantic-errors "$@" -o "$work/by_pkg_config" "${flags[@]}"
}

# A project in C alone must not be made to enable C++.
use_from_c() {
  cmake -S "$here/consumer" -B "$work/c" -DCMAKE_PREFIX_PATH="$prefix" -DLANGUAGE=C -DSOURCE="$examples/integrate.c"
  cmake --build "$work/c"
  expect_output "pi is 3.14159265" "$work/c/consumer"
  with_pkg_config "$examples/integrate.c"
  expect_output "pi is 3.14159265" "$work/by_pkg_config"
}

use_from_cpp() {
  local name names=(all_reduce)
  if [[ $extent == all ]]; then names+=(overlap sub_groups); fi
  cmake -S "$examples" -B "$work/examples" -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build "$work/examples" --target "$([[ $extent == all ]] && echo all || echo example_all_reduce)"
  expect_output "rank 1 of 2: the sum is 3" "$work/examples/example_all_reduce"
  for name in "${names[@]}"; do
    with_pkg_config "$examples/$name.cpp"
    ranks=4 expect_output "" "$work/by_pkg_config"
    ranks=4 expect_output "" "$work/examples/example_$name"
  done
}

# A plugin built outside the tree passes the installed conformance suite, and then carries a job.
use_own_plugin() {
  cmake -S "$examples/plugin" -B "$work/plugin" -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_C_FLAGS="${CFLAGS:-} -Wall -Wextra -Werror"
  cmake --build "$work/plugin"
  "$prefix/bin/tutti-net-conformance" "$work/plugin/libtutti-net-unix.so" --gtest_filter='-Slow*'
  TUTTI_SHM=0 TUTTI_NET_PLUGIN=unix TUTTI_PLUGIN_PATH=$work/plugin \
    expect_output "Wrong elements: 0 OK" "$prefix/bin/tutti" bench -b 8 -e 1M -f 32 -n 1
}

unpack
use_from_c
# This run needs every kind of module: the MPI bootstrap, the socket plugin and the benchmark's MPI side.
TUTTI_SHM=0 expect_output "Wrong elements: 0 OK" "$prefix/bin/tutti" bench -e 1K -n 1 --compare mpi
# A library with a sanitizer cannot be preloaded into a program without one.
if [[ ! $(ldd "$prefix/bin/tutti") =~ lib[at]san ]]; then
  expect_output "/tutti-nccl/lib" "$prefix/bin/tutti" run --launcher local -n 1 --nccl cat /proc/self/maps
fi
if [[ $kind == DEB || $extent == all ]]; then use_from_cpp; fi
if [[ $kind == TGZ && -x $prefix/bin/tutti-net-conformance ]]; then use_own_plugin; fi
