# Everything that ctest needs and a plain build does not.
add_custom_target(attnquant-test-programs)

if(ATTNQUANT_BUILD_RUNTIME)
  add_subdirectory(runtime)
endif()
if(ATTNQUANT_BUILD_TOOL)
  add_subdirectory(lit)
  add_subdirectory(unit)
  add_subdirectory(integration)
  add_subdirectory(bench/tool)
endif()
