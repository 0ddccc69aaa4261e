# Parts of the runtime, built again under the sanitizers that the compiler has.
include(CheckCXXSourceCompiles)

# Gives the interface library `name` these flags, if a program links with them.
function(attnquant_sanitizer name program)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_cxx_source_compiles("${program}" ${name}_works)
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE attnquant_runtime_options)
  if(${name}_works)
    target_compile_options(${name} INTERFACE ${ARGN} -fno-sanitize-recover=all)
    target_link_options(${name} INTERFACE ${ARGN})
  else()
    message(STATUS "attnquant: the tests run without ${CMAKE_REQUIRED_FLAGS}")
  endif()
endfunction()

attnquant_sanitizer(attnquant_asan "int main() {}" -fsanitize=address,undefined)
attnquant_sanitizer(attnquant_tsan "int main() {}" -fsanitize=thread)
attnquant_sanitizer(attnquant_fuzzer
  "extern \"C\" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }"
  -fsanitize=fuzzer,address,undefined)

# One unoptimized translation unit of a part's sources, which is the quickest to
# build. Only the product's own build is in the compilation database.
function(attnquant_rebuild name part)
  get_target_property(sources ${part} SOURCES)
  list(FILTER sources INCLUDE REGEX "^src/")
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PUBLIC ${ARGN})
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ON
    UNITY_BUILD_BATCH_SIZE 0
    EXPORT_COMPILE_COMMANDS OFF)
endfunction()

attnquant_rebuild(attnquant_asan_kernels attnquant_runtime_kernels attnquant_asan)
attnquant_runtime_test(attnquant-kernels-test kernels_test.cpp)
target_link_libraries(attnquant-kernels-test PRIVATE attnquant_asan_kernels GTest::gtest_main)
add_test(NAME runtime.sanitized.kernels COMMAND attnquant-kernels-test)

attnquant_rebuild(attnquant_tsan_tensors attnquant_runtime_tensors attnquant_tsan torch)
# In the same unit, the test does not parse LibTorch's headers again.
target_sources(attnquant_tsan_tensors PRIVATE threads_test.cpp)
target_link_libraries(attnquant_tsan_tensors PUBLIC GTest::gtest_main)
attnquant_runtime_test(attnquant-threads-test)
target_link_libraries(attnquant-threads-test PRIVATE
  attnquant_tsan_tensors attnquant_runtime_kernels attnquant_runtime_parsers)
add_test(NAME runtime.sanitized.threads COMMAND attnquant-threads-test)
# LibTorch is not instrumented, so the sanitizer cannot see how it synchronizes.
set_tests_properties(runtime.sanitized.threads PROPERTIES
  ENVIRONMENT "TSAN_OPTIONS=ignore_noninstrumented_modules=1;OMP_NUM_THREADS=1")

if(attnquant_fuzzer_works)
  attnquant_rebuild(attnquant_fuzzed_parsers attnquant_runtime_parsers attnquant_fuzzer c10)
  foreach(reader recipe safetensors)
    attnquant_runtime_test(attnquant-fuzz-${reader} fuzz_${reader}.cpp)
    target_link_libraries(attnquant-fuzz-${reader} PRIVATE attnquant_fuzzed_parsers)
    file(GLOB seeds corpus/${reader}/*)
    list(JOIN seeds , seeds)
    add_test(NAME runtime.sanitized.fuzz_${reader}
      COMMAND attnquant-fuzz-${reader} -seed=1 -runs=5000 -timeout=20 -verbosity=0
              -seed_inputs=${seeds})
  endforeach()
endif()
