#!/usr/bin/env bash
# Usage: install_test.sh CMAKE BUILD_FOLDER LIBDIR
# Installs, moves the prefix, and uses it as an outside project would. CC, CXX, CFLAGS and CXXFLAGS apply.
set -euo pipefail
cmake=$1 build=$2 libdir=$3
here=$(dirname "$(realpath "$0")")
examples=$here/../../examples
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=$work/moved/prefix

fail() { echo "FAILED: $*" >&2; exit 1; }

# Usage: expect_output TEXT PROGRAM [ARGUMENT...]
expect_output() {
  local output
  [[ $(ldd "$2") == *"$prefix/"*libtutti.so* ]] || fail "$2 does not load the library of the moved prefix."
  output=$("$here/mpirun-loopback" 2 "${@:2}")
  [[ $output == *"$1"* ]] || fail "$2 printed no '$1' in: $output"
}

build_with_cmake() {
  "$cmake" -S "$here/consumer" -B "$work/$1" -DCMAKE_PREFIX_PATH="$prefix" -DLANGUAGE="$1" -DSOURCE="$examples/$2"
  "$cmake" --build "$work/$1"
}

"$cmake" --install "$build" --prefix "$work/installed"
mkdir "$work/moved"
mv "$work/installed" "$prefix"
if grep -rIlF -e "$build" -e "$work/installed" "$prefix"; then fail "these files name a folder that may be gone."; fi

build_with_cmake C integrate.c
expect_output "pi is 3.14159265" "$work/C/consumer"
build_with_cmake CXX all_reduce.cpp
expect_output "rank 1 of 2: the sum is 3" "$work/CXX/consumer"

read -ra flags <<<"${CFLAGS:-} $(PKG_CONFIG_PATH=$prefix/$libdir/pkgconfig pkg-config --cflags --libs tutti)"
"${CC:-cc}" -std=c99 -pedantic-errors "$examples/integrate.c" -o "$work/integrate" "${flags[@]}"
expect_output "pi is 3.14159265" "$work/integrate"
"${CXX:-c++}" -std=c++20 -pedantic-errors "$examples/all_reduce.cpp" -o "$work/all_reduce" "${flags[@]}"
expect_output "rank 1 of 2: the sum is 3" "$work/all_reduce"

# This run needs every kind of module: the MPI bootstrap, the socket plugin and the benchmark's MPI side.
TUTTI_SHM=0 expect_output "Wrong elements: 0 OK" "$prefix/bin/tutti" bench -e 1K -n 1 --compare mpi

# A plugin built outside the tree passes the installed conformance suite, and then carries a job.
"$cmake" -S "$examples/plugin" -B "$work/plugin" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_C_FLAGS="${CFLAGS:-} -Wall -Wextra -Werror"
"$cmake" --build "$work/plugin"
"$prefix/bin/tutti-net-conformance" "$work/plugin/libtutti-net-unix.so" --gtest_filter='-Slow*'
TUTTI_SHM=0 TUTTI_NET_PLUGIN=unix TUTTI_PLUGIN_PATH=$work/plugin \
  expect_output "Wrong elements: 0 OK" "$prefix/bin/tutti" bench -b 8 -e 1M -f 32 -n 1
