# The scripts compile with lit's precompiled LibTorch. This target only shows oracle.cpp to clang-tidy.
add_library(attnquant-oracle OBJECT EXCLUDE_FROM_ALL oracle.cpp)
target_link_libraries(attnquant-oracle PRIVATE attnquant::runtime)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME generated.oracle COMMAND Python3::Interpreter -B -m unittest test_oracle.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(generated.oracle PROPERTIES ENVIRONMENT
  "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR}")
