# The Python package. A wheel has the package's folder as its install prefix. In a build tree, python/tutti has the same
# layout, made of links.
if(NOT SKBUILD AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "The Python to build the package for")
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind QUIET CONFIG)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs nanobind and Python's headers. On Debian or Ubuntu, install python3-dev.")
  endif()
  message(STATUS "No Python 3.10 with headers and nanobind found: the Python package is left out")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/tutti)
nanobind_add_module(tutti_python NB_SUPPRESS_WARNINGS NOMINSIZE
  core/array.cpp core/call.cpp core/collectives.cpp core/errors.cpp core/group.cpp core/guard.cpp core/handle.cpp
  core/module.cpp core/request.cpp core/stream.cpp core/user_operator.cpp)
target_link_libraries(tutti_python PRIVATE tutti::tutti)
target_compile_options(tutti_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(tutti_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")

add_subdirectory(../torch torch)

if(SKBUILD)
  install(TARGETS tutti_python LIBRARY DESTINATION .)
  install(DIRECTORY _tutti_autoload DESTINATION ${SKBUILD_PLATLIB_DIR} FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
  # A wheel cannot hold links, and would hold a copy for each of the library's names.
  set_property(TARGET tutti PROPERTY VERSION)
  return()
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS tutti/*)
list(FILTER sources EXCLUDE REGEX "__pycache__|/torch$")
foreach(source IN LISTS sources ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib ${PROJECT_SOURCE_DIR}/runtime/include)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# PyTorch finds pyproject.toml's entry point in a build tree as it does in an installed package.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_tutti_autoload ${PROJECT_BINARY_DIR}/python/_tutti_autoload SYMBOLIC)
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "_tutti_autoload:")
string(REPLACE "\"" "" entry_point "${entry_point}")
set(metadata ${PROJECT_BINARY_DIR}/python/tutti_ccl.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tutti-ccl\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch.backends]\n${entry_point}\n")

set(TUTTI_PYTHON ${Python_EXECUTABLE} CACHE INTERNAL "The Python that the package is built for")
