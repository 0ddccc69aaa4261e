# The demo builds the examples as projects of their own. This target is never built: it puts
# their sources in compile_commands.json, for editors and clang-tidy.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
file(GLOB example_sources CONFIGURE_DEPENDS ${examples}/*/*.cpp ${examples}/llama/codes/*.cpp)
find_package(nlohmann_json REQUIRED)
add_library(attnquant-example-sources OBJECT EXCLUDE_FROM_ALL ${example_sources})
target_include_directories(attnquant-example-sources PRIVATE ${examples} ${examples}/llama)
foreach(source IN LISTS example_sources)
  set(cache floats)
  if(source MATCHES "/codes/[^/]+$")
    set(cache codes)
  endif()
  set_property(SOURCE ${source} PROPERTY INCLUDE_DIRECTORIES ${examples}/llama/${cache})
endforeach()
target_link_libraries(attnquant-example-sources
  PRIVATE attnquant::runtime nlohmann_json::nlohmann_json)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(example gpt2 llama quality)
  add_test(NAME example-${example}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${example}_test.py)
  # All install attnquant into one prefix.
  set_tests_properties(example-${example} PROPERTIES
    ENVIRONMENT ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR}
    RESOURCE_LOCK example-prefix
    PROCESSORS 2)
endforeach()
