# A project of its own: cmake -S examples/plugin -B build/plugin -DCMAKE_PREFIX_PATH=<where Tutti is installed>
cmake_minimum_required(VERSION 3.22)
project(tutti_net_unix LANGUAGES C)

# A plugin needs Tutti's header, and links nothing of it.
find_path(TUTTI_INCLUDE_DIR tutti/net.h REQUIRED)

add_library(tutti-net-unix MODULE unix.c)
target_include_directories(tutti-net-unix PRIVATE ${TUTTI_INCLUDE_DIR})
set_target_properties(tutti-net-unix PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
