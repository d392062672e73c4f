if(NOT TARGET tutti_python)
  return()
endif()
if(TUTTI_SANITIZE)
  message(STATUS "The interpreter is not built with sanitizers: the Python tests are left out")
  return()
endif()

include(torch_backend.cmake)

# One test for each test_*.py, but for the one that `./dev matrix` runs.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX test_installing)
# Without bytecode files, every import of PyTorch takes several times as long.
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE= TORCH_EXTENSIONS_DIR=${torch_cache})
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  add_test(NAME python_${name} COMMAND ${TUTTI_PYTHON} -m pytest -q -m "not slow" ${file})
  set_tests_properties(python_${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment}")
endforeach()
tutti_add_slow_test(python ${TUTTI_PYTHON} -m pytest -q -m slow ${files})
set_tests_properties(python.slow PROPERTIES ENVIRONMENT "${environment}")
