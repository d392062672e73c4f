# Builds tutti._core for one more Python against an unpacked wheel, and installs it there.
cmake_minimum_required(VERSION 3.26)
project(tutti_core LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(tutti REQUIRED CONFIG)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind REQUIRED CONFIG)
add_subdirectory(../../bindings/python/core core)
install(TARGETS tutti_python LIBRARY DESTINATION .)
