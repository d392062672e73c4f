add_executable(chaos_worker worker.cpp)
target_include_directories(chaos_worker PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(chaos_worker PRIVATE tutti::tutti Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(chaos_worker tutti-net-socket)

set(play ${CMAKE_CURRENT_SOURCE_DIR}/play $<TARGET_FILE:chaos_worker>)
# In seed 29 a shrink meets refusals on connections that are new.
add_test(NAME chaos COMMAND ${play} --quick --first 6 --seeds 24 --side-by-side 6)
set_tests_properties(chaos PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
tutti_add_slow_test(chaos ${play} --seeds 200)
