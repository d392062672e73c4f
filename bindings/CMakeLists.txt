add_subdirectory(nccl)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
endif()
