# tutti._core. It keeps to the stable ABI where Python was found with Development.SABIModule.
nanobind_add_module(tutti_python NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
  array.cpp call.cpp collectives.cpp errors.cpp group.cpp guard.cpp handle.cpp module.cpp request.cpp stream.cpp
  user_operator.cpp)
target_link_libraries(tutti_python PRIVATE tutti::tutti)
target_compile_options(tutti_python PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(tutti_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH "$ORIGIN/lib")
# RPATH, since a RUNPATH would hide the interpreter's own path. Under conda the system's libstdc++ would then be loaded,
# which is too old for a PyTorch that is imported later.
target_link_options(tutti_python PRIVATE LINKER:--disable-new-dtags)
if(TARGET nanobind-static)
  target_compile_options(nanobind-static PRIVATE -w)
endif()
