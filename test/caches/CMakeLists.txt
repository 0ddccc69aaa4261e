# One program holds the models three times: as written, and as the tool rewrites them in two ways.
find_package(GTest REQUIRED)
get_directory_property(torch_flags DIRECTORY ../lit DEFINITION torch_flags)
set(folder "${CMAKE_CURRENT_SOURCE_DIR}/models")
file(GLOB models CONFIGURE_DEPENDS "${folder}/*")

attnquant_test_program(attnquant-caches-test caches_test.cpp same_state.cpp models/catalog.cpp)
set_source_files_properties(models/catalog.cpp PROPERTIES
  COMPILE_DEFINITIONS cache_models=as_written)
set_source_files_properties(caches_test.cpp PROPERTIES
  COMPILE_DEFINITIONS ATTNQUANT_REPORT="${CMAKE_CURRENT_BINARY_DIR}/packed.json")
target_link_libraries(attnquant-caches-test PRIVATE
  torch GTest::gtest_main nlohmann_json::nlohmann_json attnquant::runtime)
target_precompile_headers(attnquant-caches-test REUSE_FROM attnquant-runtime-cases)
add_test(NAME caches COMMAND attnquant-caches-test)

# The further arguments are the tool's options.
function(rewritten_models name)
  set(mirror "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  # The stamp is the output, because the tool leaves a copy that has not changed alone.
  add_custom_command(OUTPUT "${mirror}.stamp"
    BYPRODUCTS "${mirror}/catalog.cpp" "${mirror}.json"
    COMMAND attnquant ${ARGN} --root "${folder}" --output-dir "${mirror}" --stamp "${mirror}.stamp"
      --report "${mirror}.json" --cache-dir "${PROJECT_BINARY_DIR}/test/lit/cache"
      "${folder}/catalog.cpp" -- ${torch_flags}
    DEPENDS attnquant ${models}
    COMMENT "Rewriting the models with caches: ${name}"
    VERBATIM)
  target_sources(attnquant-caches-test PRIVATE "${mirror}.stamp" "${mirror}/catalog.cpp")
  set_source_files_properties("${mirror}/catalog.cpp" PROPERTIES
    COMPILE_DEFINITIONS cache_models=${name}
    OBJECT_DEPENDS "${mirror}.stamp")
endfunction()

rewritten_models(at_product)
rewritten_models(packed --pack)
