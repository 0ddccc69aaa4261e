# The scripts compile them themselves, with lit's precompiled LibTorch.
attnquant_lint_only(attnquant-oracle oracle.cpp cache_oracle.cpp)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME generated.oracle COMMAND Python3::Interpreter -B -m unittest
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(generated.oracle PROPERTIES ENVIRONMENT
  "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR}")

set(check Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/check.py"
  --build-dir "${PROJECT_BINARY_DIR}" --jobs 1)
add_test(NAME generated.sample COMMAND ${check} --count 125 --tool "$<TARGET_FILE:attnquant>")
add_test(NAME generated.caches COMMAND ${check} --caches --count 30 --tool "$<TARGET_FILE:attnquant>")
add_test(NAME generated.sanitized COMMAND ${check} --count 30 --tool "$<TARGET_FILE:attnquant-asan>")
