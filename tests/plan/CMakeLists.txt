tutti_add_test(plan_test SOURCES algorithms_test.cpp planner_test.cpp scale_test.cpp verifier_test.cpp LIBRARIES tutti_plan)
