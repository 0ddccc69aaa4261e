find_package(Python3 REQUIRED COMPONENTS Interpreter)

# With GCC's precompiled headers it would take minutes.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  add_test(NAME tool-clang19
    COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/check.py"
            "${CMAKE_CXX_COMPILER}" "${PROJECT_BINARY_DIR}")
  set_tests_properties(tool-clang19 PROPERTIES SKIP_RETURN_CODE 77)
endif()
