# The samples are read from the pages and built when the tests run, on lit's precompiled LibTorch.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(Clang REQUIRED CONFIG)
find_package(GTest REQUIRED)
foreach(name IN ITEMS torch_flags torch_pch torch_library_dir)
  get_directory_property(${name} DIRECTORY ../lit DEFINITION ${name})
endforeach()

set(tool_objects $<TARGET_OBJECTS:attnquant> $<TARGET_OBJECTS:attnquant-lib>
  $<TARGET_FILE:clang-cpp> $<TARGET_FILE:LLVM> $<TARGET_FILE:fmt::fmt>)
file(GENERATE OUTPUT settings.json CONTENT "{
  \"clang\": \"${ATTNQUANT_CLANG}\",
  \"llvm_prefix\": \"${LLVM_INSTALL_PREFIX}\",
  \"tool_objects\": \"${tool_objects}\",
  \"runtime\": \"$<TARGET_FILE:attnquant::runtime>\",
  \"torch_flags\": \"${torch_flags}\",
  \"torch_pch\": \"${torch_pch}\",
  \"torch_library_dir\": \"${torch_library_dir}\",
  \"torch_cmake_dir\": \"${Torch_DIR}\",
  \"gtest\": \"$<TARGET_FILE:GTest::gtest_main>;$<TARGET_FILE:GTest::gtest>\",
  \"gtest_includes\": \"$<TARGET_PROPERTY:GTest::gtest,INTERFACE_INCLUDE_DIRECTORIES>\"
}
")

set(helpers "${PROJECT_SOURCE_DIR}/test/integration:${PROJECT_SOURCE_DIR}/test/wheel")
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "^test_(.*)\\.py$" "docs.\\1" name "${script}")
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest "${script}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${helpers}")
endforeach()
# The demos share their build folders with the examples' tests.
set_tests_properties(docs.commands PROPERTIES RESOURCE_LOCK example-prefix COST 50)
set_tests_properties(docs.tutorial PROPERTIES FIXTURES_REQUIRED wheel RESOURCE_LOCK machine COST 90)
