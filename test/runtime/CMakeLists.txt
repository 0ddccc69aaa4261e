find_package(GTest REQUIRED)
find_package(Python3 COMPONENTS Interpreter)

function(attnquant_runtime_test name)
  add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(attnquant-test-programs ${name})
endfunction()

attnquant_runtime_test(attnquant-runtime-test
  calibration_test.cpp
  codes_test.cpp
  compare_test.cpp
  files_test.cpp
  formats_test.cpp
  four_bits_test.cpp
  golden_test.cpp
  layer_reference_test.cpp
  layers_test.cpp
  module_test.cpp
  recipe_test.cpp
  search_test.cpp
  stored_test.cpp
  support.cpp)
target_precompile_headers(attnquant-runtime-test PRIVATE support.h)
target_compile_definitions(attnquant-runtime-test PRIVATE
  ATTNQUANT_GOLDEN_FILE="${CMAKE_CURRENT_SOURCE_DIR}/golden.json"
  ATTNQUANT_LAYER_REFERENCE_FILE="${CMAKE_CURRENT_SOURCE_DIR}/layer_reference.json"
  ATTNQUANT_STORED_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/stored"
  ATTNQUANT_FILES_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/files_test.py"
  ATTNQUANT_PYTHON="${Python3_EXECUTABLE}")
target_link_libraries(attnquant-runtime-test PRIVATE
  attnquant::runtime GTest::gtest_main hwy::hwy nlohmann_json::nlohmann_json)
foreach(suite Calibration Codes Compare Files Formats FourBits Golden InModule LayerReference Layers Recipes
              Search SharedScales Stored)
  add_test(NAME runtime.${suite} COMMAND attnquant-runtime-test --gtest_filter=${suite}.*)
endforeach()

add_subdirectory(sanitized)
add_subdirectory(../bench/runtime bench)
