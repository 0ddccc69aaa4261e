find_package(GTest REQUIRED)

add_executable(attnquant-unit-tests EXCLUDE_FROM_ALL DriverTest.cpp)
target_link_libraries(attnquant-unit-tests PRIVATE attnquant-lib GTest::gtest_main)
target_compile_options(attnquant-unit-tests PRIVATE -O0)
add_dependencies(attnquant-test-programs attnquant-unit-tests)
add_test(NAME tool-unit COMMAND attnquant-unit-tests)
