find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_test(NAME wheel.build COMMAND "${PROJECT_SOURCE_DIR}/dev" package)
add_test(NAME wheel.cases COMMAND Python3::Interpreter -B -m unittest test_wheel.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(wheel.build wheel.cases PROPERTIES ENVIRONMENT
  "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/test/integration")
# The longest chain of tests starts here.
set_tests_properties(wheel.build PROPERTIES FIXTURES_SETUP wheel COST 1000)
set_tests_properties(wheel.cases PROPERTIES FIXTURES_REQUIRED wheel RESOURCE_LOCK machine)

# Only the wheel's own build compiles it.
attnquant_lint_only(attnquant-wheel-source "${PROJECT_SOURCE_DIR}/runtime/wheel/highway_targets.cpp")
