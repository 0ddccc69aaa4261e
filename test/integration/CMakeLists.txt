find_package(Python3 REQUIRED COMPONENTS Interpreter)

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" test_*.py)
if(NOT ATTNQUANT_BUILD_RUNTIME)
  list(REMOVE_ITEM scripts test_install.py)
endif()

function(attnquant_integration_test name script tool)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest "${script}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "ATTNQUANT_BUILD_DIR=${PROJECT_BINARY_DIR};ATTNQUANT_TOOL=$<TARGET_FILE:${tool}>")
endfunction()

foreach(script IN LISTS scripts)
  string(REGEX REPLACE "^test_(.*)\\.py$" "tool-\\1" name "${script}")
  attnquant_integration_test(${name} ${script} attnquant)
  # These two spend their time in CMake and the compiler.
  if(NOT name MATCHES "^tool-(cmake|install)$")
    attnquant_integration_test(${name}.sanitized ${script} attnquant-asan)
  endif()
endforeach()
