find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(Clang REQUIRED CONFIG)

# .ci/lint.py loads this into clang-tidy, which supplies Clang's symbols.
add_library(own-code MODULE EXCLUDE_FROM_ALL OwnCode.cpp)
target_include_directories(own-code SYSTEM PRIVATE ${CLANG_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_compile_options(own-code PRIVATE -O0 -fno-rtti)
add_dependencies(attnquant-test-programs own-code)

add_test(NAME lint COMMAND Python3::Interpreter -B -m unittest test_lint.py
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(lint PROPERTIES ENVIRONMENT
  "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/test/integration")
