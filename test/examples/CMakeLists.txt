# The demo builds the examples as projects of their own. This target is never built: it puts
# their sources in compile_commands.json, for editors and clang-tidy.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
file(GLOB example_sources CONFIGURE_DEPENDS ${examples}/*/*.cpp)
find_package(nlohmann_json REQUIRED)
add_library(attnquant-example-sources OBJECT EXCLUDE_FROM_ALL ${example_sources})
target_include_directories(attnquant-example-sources PRIVATE ${examples})
target_link_libraries(attnquant-example-sources
  PRIVATE attnquant::runtime nlohmann_json::nlohmann_json)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME example-gpt2
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/gpt2_test.py)
set_tests_properties(example-gpt2 PROPERTIES
  ENVIRONMENT ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR}
  PROCESSORS 2)
