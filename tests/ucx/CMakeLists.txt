if(NOT TARGET tutti-net-ucx)
  return()
endif()

foreach(transport tcp sm)
  tutti_add_conformance_test(net_ucx_${transport} tutti-net-ucx SETTINGS UCX_TLS=${transport} UCX_NET_DEVICES=lo)
endforeach()

tutti_add_test(ucx_test SOURCES ucx_test.cpp LIBRARIES tutti_net_test_host)
target_include_directories(ucx_test PRIVATE ../net)
target_compile_definitions(ucx_test PRIVATE UCX_PLUGIN_PATH="$<TARGET_FILE:tutti-net-ucx>")
add_dependencies(ucx_test tutti-net-ucx)

foreach(case collectives beside_mpi_on_ucx first_send_then_finalize dead_rank_is_named)
  add_test(NAME ucx.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ucx_jobs_test.sh ${PROJECT_BINARY_DIR} ${case})
  set_tests_properties(ucx.${case} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()
tutti_add_slow_test(ucx.newest_from_conda_forge ${CMAKE_CURRENT_SOURCE_DIR}/ucx_jobs_test.sh ${PROJECT_BINARY_DIR}
  newest_from_conda_forge)
