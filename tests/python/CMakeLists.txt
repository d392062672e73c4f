if(NOT TARGET tutti_python)
  return()
endif()
if(TUTTI_SANITIZE)
  message(STATUS "The interpreter is not built with sanitizers: the Python tests are left out")
  return()
endif()

# The emulated GPU as a device of PyTorch's, for the last version that has a backend.
get_property(torch_headers GLOBAL PROPERTY tutti_torch_headers)
get_property(torch_version GLOBAL PROPERTY tutti_torch_version)
if(torch_version VERSION_GREATER_EQUAL 2.11)
  add_library(tutti_torch_device MODULE torch_device.cpp)
  tutti_use_torch(tutti_torch_device ${torch_headers})
  target_link_libraries(tutti_torch_device PRIVATE tutti_kernel_headers)
  target_compile_options(tutti_torch_device PRIVATE -O0)
  set_target_properties(tutti_torch_device PROPERTIES OUTPUT_NAME torch-device-${torch_version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti-test)
endif()

# One test for each test_*.py, but for the one that `./dev matrix` runs.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX test_installing)
# Without bytecode files, every import of PyTorch takes several times as long.
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=)
set(everyday_files ${files})
list(FILTER everyday_files EXCLUDE REGEX test_torch_frameworks)
foreach(file IN LISTS everyday_files)
  cmake_path(GET file STEM name)
  add_test(NAME python_${name} COMMAND ${TUTTI_PYTHON} -m pytest -q -m "not slow" ${file})
  # COST starts these long tests early, so that short ones fill the end of the run.
  set_tests_properties(python_${name} PROPERTIES TIMEOUT 900 COST 100 ENVIRONMENT "${environment}")
endforeach()
tutti_add_slow_test(python ${TUTTI_PYTHON} -m pytest -q -m slow ${files})
set_tests_properties(python.slow PROPERTIES ENVIRONMENT "${environment}")
