find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# An object library, because the sanitized runtime runs the same tests.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(attnquant-runtime-cases OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_options(attnquant-runtime-cases PRIVATE -O0)
include(Inputs.cmake)
target_compile_definitions(attnquant-runtime-cases PRIVATE ${runtime_test_inputs})
target_include_directories(attnquant-runtime-cases PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
set(libraries torch GTest::gtest_main hwy::hwy nlohmann_json::nlohmann_json)
target_link_libraries(attnquant-runtime-cases PUBLIC ${libraries})

# Nothing of the project's own: clang-tidy does not look into a precompiled header.
set(headers <gtest/gtest.h> <nlohmann/json.hpp> <torch/torch.h>)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(attnquant-first-pch OBJECT EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  target_compile_options(attnquant-first-pch PRIVATE -O0)
  target_link_libraries(attnquant-first-pch PRIVATE ${libraries})
  target_precompile_headers(attnquant-first-pch PRIVATE ${headers})

  # CMake's own -include-pch comes later, so this one counts only where that is made.
  set(objects "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles")
  set(first "${objects}/attnquant-first-pch.dir/cmake_pch.hxx.pch")
  target_compile_options(attnquant-runtime-cases PRIVATE
    "SHELL:-Xclang -include-pch -Xclang \"${first}\"")
  set_property(SOURCE "${objects}/attnquant-runtime-cases.dir/cmake_pch.hxx.cxx"
    APPEND PROPERTY OBJECT_DEPENDS "${first}")
  add_dependencies(attnquant-runtime-cases attnquant-first-pch)
  set(headers "${second_pch_header}")
endif()
target_precompile_headers(attnquant-runtime-cases PRIVATE ${headers})

attnquant_test_program(attnquant-runtime-test)
target_link_libraries(attnquant-runtime-test PRIVATE attnquant-runtime-cases attnquant::runtime)
add_test(NAME runtime.cases COMMAND attnquant-runtime-test)

add_test(NAME runtime.include_order
  COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/test/include_order.py"
          "${PROJECT_SOURCE_DIR}/runtime/src"
          base io scheme recipe backend quant model cache packed workflow environment,measure
          compare,search
          --private backend/cpu)
add_test(NAME include_order.checker
  COMMAND Python3::Interpreter -B -m unittest test_include_order.py
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/test")

# A target that is never built. It puts sources in compile_commands.json, for editors and
# clang-tidy, with LibTorch precompiled.
function(attnquant_lint_only name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE attnquant-runtime-cases attnquant::runtime)
  target_precompile_headers(${name} REUSE_FROM attnquant-runtime-cases)
endfunction()

add_subdirectory(sanitized)
add_subdirectory(../bench/runtime bench)
