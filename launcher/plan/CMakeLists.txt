# `tutti plan`. Its work is done in tutti_plan, so optimising this would only slow the build.
add_library(tutti_plan_command OBJECT answer.cpp plan.cpp question.cpp)
target_include_directories(tutti_plan_command PRIVATE ..)
target_link_libraries(tutti_plan_command PRIVATE tutti_base Boost::program_options nlohmann_json::nlohmann_json)
target_compile_options(tutti_plan_command PRIVATE -Og)
set_target_properties(tutti_plan_command PROPERTIES UNITY_BUILD ON)
target_link_libraries(tutti_launcher PRIVATE tutti_plan_command tutti_plan)
