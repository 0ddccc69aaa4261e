# The demo builds the examples as projects of their own.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
set(bench ${PROJECT_SOURCE_DIR}/test/bench)
file(GLOB_RECURSE example_sources CONFIGURE_DEPENDS
  ${examples}/*.cpp ${bench}/decode/*.cpp ${bench}/quality/*.cpp)
attnquant_lint_only(attnquant-example-sources ${example_sources})
target_include_directories(attnquant-example-sources PRIVATE
  ${examples} ${examples}/llama ${examples}/llama/floats ${bench})
target_compile_definitions(attnquant-example-sources PRIVATE LLAMA_PACKED)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
# docs.commands runs the demos again, and finds LibTorch parsed in this cache.
set(environment
  ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR} ATTNQUANT_CACHE_DIR=${PROJECT_BINARY_DIR}/test/lit/cache)
foreach(example gpt2 llama decode quality)
  add_test(NAME example-${example}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${example}_test.py)
  # All install attnquant into one prefix, so they run in turn. Their cost makes them start first.
  set_tests_properties(example-${example} PROPERTIES
    ENVIRONMENT "${environment}"
    RESOURCE_LOCK example-prefix
    COST 100)
endforeach()
