find_package(GTest REQUIRED)
find_package(Clang REQUIRED CONFIG)
find_package(fmt REQUIRED CONFIG)
find_package(Threads REQUIRED)

# lib/ and the tool under the sanitizers. lit and the integration tests run both tools.
attnquant_rebuild(attnquant-asan-lib attnquant-lib
  attnquant_asan $<TARGET_PROPERTY:attnquant-lib,INTERFACE_LINK_LIBRARIES>)
target_compile_options(attnquant-asan-lib PUBLIC
  $<TARGET_PROPERTY:attnquant-lib,INTERFACE_COMPILE_OPTIONS>)
# In one unit, `using namespace clang` would make names ambiguous.
set_target_properties(attnquant-asan-lib PROPERTIES UNITY_BUILD OFF)
target_precompile_headers(attnquant-asan-lib PRIVATE
  $<TARGET_PROPERTY:attnquant-lib,PRECOMPILE_HEADERS>)
# For its generated header.
add_dependencies(attnquant-asan-lib attnquant-lib)

attnquant_rebuild(attnquant-asan-main attnquant attnquant-asan-lib)
attnquant_test_program(attnquant-asan)
set_target_properties(attnquant-asan PROPERTIES OUTPUT_NAME attnquant)
target_link_libraries(attnquant-asan PRIVATE attnquant-asan-main attnquant-asan-lib)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
attnquant_test_program(attnquant-unit-tests ${sources})
target_link_libraries(attnquant-unit-tests PRIVATE attnquant-asan-lib GTest::gtest_main)
add_test(NAME tool-unit COMMAND attnquant-unit-tests)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME tool-include-order
  COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/test/include_order.py"
          "${PROJECT_SOURCE_DIR}/lib"
          Base Ops Syntax Graph Match Place Annotate Edit Plan,Parse,Report Driver)
