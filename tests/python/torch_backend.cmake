# Compiles tutti.torch's backend as its first import would, so that no test has to.
set(torch_cache ${CMAKE_CURRENT_BINARY_DIR}/torch_cache)
execute_process(COMMAND ${TUTTI_PYTHON} -c "import importlib.util as u; print(u.find_spec('torch').origin)"
  OUTPUT_VARIABLE torch_origin OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch_origin)
  message(STATUS "No PyTorch found: its backend is left out, and its tests will fail")
  return()
endif()
cmake_path(GET torch_origin PARENT_PATH torch_folder)

set(torch_package ${PROJECT_SOURCE_DIR}/bindings/python/tutti/torch)
file(GLOB torch_sources CONFIGURE_DEPENDS ${torch_package}/backend/*)
add_custom_command(OUTPUT torch_backend.stamp
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=
    TORCH_EXTENSIONS_DIR=${torch_cache} CXX=${CMAKE_CXX_COMPILER} ${TUTTI_PYTHON} -m tutti.torch
  COMMAND ${CMAKE_COMMAND} -E touch torch_backend.stamp
  DEPENDS ${torch_sources} ${torch_package}/_build.py ${torch_folder}/version.py
    ${PROJECT_SOURCE_DIR}/runtime/include/tutti/tutti.h
  COMMENT "Compiling the PyTorch backend" VERBATIM)
add_custom_target(tutti_torch ALL DEPENDS torch_backend.stamp)
add_dependencies(tutti_torch tutti_python)

# Never built. It tells clang-tidy how the source is compiled.
find_package(Python QUIET COMPONENTS Interpreter Development.Module)
add_library(tutti_torch_for_lint OBJECT EXCLUDE_FROM_ALL ${torch_package}/backend/module.cpp)
target_include_directories(tutti_torch_for_lint SYSTEM PRIVATE ${torch_folder}/include ${Python_INCLUDE_DIRS})
target_link_libraries(tutti_torch_for_lint PRIVATE tutti_headers)
