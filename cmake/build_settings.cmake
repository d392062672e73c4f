# Options, compiler flags, outside libraries and the helpers that every folder uses.
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(TUTTI_BUILD_TESTS "Build the tests" OFF)
option(TUTTI_BUILD_EXAMPLES "Build the examples, which the tests need" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_WERROR "Make warnings errors" OFF)
option(TUTTI_TRACE "Keep trace-level log calls" OFF)
option(TUTTI_DEMO "For ./dev demo: kernels for this CPU alone, and little optimisation of what the demo does not time" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# No contraction to FMA: results must have the same bits on every CPU.
set(host_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_UNITY_BUILD)
  # One file's private names would hide another's.
  list(REMOVE_ITEM host_flags -Wshadow)
endif()
if(TUTTI_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(TUTTI_SANITIZE)
  list(APPEND host_flags -fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # That check opens a pipe, and so reports a fault wherever a test has used up the descriptors.
  if(TUTTI_SANITIZE MATCHES undefined)
    list(APPEND host_flags -fno-sanitize=vptr)
  endif()
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>")
# For code that a collective on host buffers does not run.
set(untimed_in_demo $<$<BOOL:${TUTTI_DEMO}>:-Og>)

# The build tree has the layout of an installed one, so that modules are found in the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS C)

add_library(tutti_headers INTERFACE)
target_include_directories(tutti_headers INTERFACE ${PROJECT_SOURCE_DIR}/runtime/include)

# A library that libtutti opens with dlopen, from the folder `tutti` beside itself.
function(tutti_add_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE tutti_headers)
  set_property(GLOBAL APPEND PROPERTY tutti_modules ${name})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti INSTALL_RPATH "")
  install(TARGETS ${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti)
endfunction()

# A module that links the MPI that was found, and finds it again once installed.
function(tutti_add_mpi_module name)
  tutti_add_module(${name} ${ARGN})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(${name} PRIVATE MPI::MPI_C)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
