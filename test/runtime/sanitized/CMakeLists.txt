# Parts of the runtime, built again under the sanitizers.
function(attnquant_rebuild_part name part)
  attnquant_rebuild(${name} attnquant_runtime_${part} attnquant_runtime_options ${ARGN})
endfunction()

# Unoptimized, the kernels are quick to build for every instruction set, and slow to run. That
# suits their own test. The tests on tensors have them optimized, for one instruction set.
foreach(kernels attnquant_asan_kernels attnquant_asan_baseline_kernels)
  attnquant_rebuild_part(${kernels} kernels attnquant_asan)
  # Highway includes each source again for each instruction set.
  set_target_properties(${kernels} PROPERTIES UNITY_BUILD OFF)
endforeach()
target_compile_options(attnquant_asan_baseline_kernels PRIVATE -O1 -DHWY_COMPILE_ONLY_STATIC)

attnquant_test_program(attnquant-kernels-test kernels_test.cpp)
target_link_libraries(attnquant-kernels-test PRIVATE attnquant_asan_kernels GTest::gtest_main)
add_test(NAME runtime.sanitized.kernels COMMAND attnquant-kernels-test)

attnquant_rebuild_part(attnquant_asan_tensors tensors attnquant_asan torch)
attnquant_test_program(attnquant-asan-test)
target_link_libraries(attnquant-asan-test PRIVATE
  attnquant-runtime-cases
  attnquant_asan_tensors attnquant_asan_baseline_kernels attnquant_runtime_parsers
  attnquant_runtime_yaml)
add_test(NAME runtime.sanitized.cases COMMAND attnquant-asan-test)

attnquant_rebuild_part(attnquant_tsan_tensors tensors attnquant_tsan torch)
# In the same unit, the test does not parse LibTorch's headers again.
target_sources(attnquant_tsan_tensors PRIVATE threads_test.cpp)
attnquant_lint_only(attnquant-threads-source threads_test.cpp)
target_link_libraries(attnquant_tsan_tensors PUBLIC GTest::gtest_main)
attnquant_test_program(attnquant-threads-test)
target_link_libraries(attnquant-threads-test PRIVATE
  attnquant_tsan_tensors attnquant_runtime_kernels attnquant_runtime_parsers attnquant_runtime_yaml)
add_test(NAME runtime.sanitized.threads COMMAND attnquant-threads-test)
# LibTorch is not instrumented, so the sanitizer cannot see how it synchronizes.
set_tests_properties(runtime.sanitized.threads PROPERTIES
  ENVIRONMENT "TSAN_OPTIONS=ignore_noninstrumented_modules=1;OMP_NUM_THREADS=1")

if(attnquant_fuzzer_works)
  attnquant_rebuild_part(attnquant_fuzzed_parsers parsers attnquant_fuzzer c10)
  attnquant_rebuild_part(attnquant_fuzzed_yaml yaml attnquant_fuzzer)
  foreach(reader recipe safetensors)
    attnquant_test_program(attnquant-fuzz-${reader} fuzz_${reader}.cpp)
    target_link_libraries(attnquant-fuzz-${reader} PRIVATE
      attnquant_fuzzed_parsers attnquant_fuzzed_yaml)
    file(GLOB seeds CONFIGURE_DEPENDS corpus/${reader}/*)
    list(JOIN seeds , seeds)
    add_test(NAME runtime.sanitized.fuzz_${reader}
      COMMAND attnquant-fuzz-${reader} -seed=1 -runs=5000 -timeout=20 -verbosity=0
              -seed_inputs=${seeds})
  endforeach()
endif()
