tutti_add_slow_test(model ${CMAKE_CURRENT_SOURCE_DIR}/check)
