include(CheckCXXSourceCompiles)

# Gives the interface library `name` these flags, if a program links with them. If none does,
# the tests still run, and one more fails to say what they were not checked for.
function(attnquant_sanitizer name program flags)
  set(CMAKE_REQUIRED_FLAGS ${flags})
  check_cxx_source_compiles("${program}" ${name}_works)
  add_library(${name} INTERFACE)
  if(${name}_works)
    target_compile_options(${name} INTERFACE ${flags} -fno-sanitize-recover=all)
    target_link_options(${name} INTERFACE ${flags})
  else()
    add_test(NAME missing.${name}
      COMMAND sh -c "echo 'The compiler cannot link a program with ${flags}.' && false")
  endif()
endfunction()

attnquant_sanitizer(attnquant_asan "int main() {}" -fsanitize=address,undefined)
attnquant_sanitizer(attnquant_tsan "int main() {}" -fsanitize=thread)
attnquant_sanitizer(attnquant_fuzzer
  "extern \"C\" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }"
  -fsanitize=fuzzer,address,undefined)

# The sources of the target `original` again, linked to the further arguments. They are one
# unoptimized translation unit, which is the quickest to build, so no two of them may define the
# same name. Only the original is in the compilation database.
function(attnquant_rebuild name original)
  get_target_property(folder ${original} SOURCE_DIR)
  get_target_property(sources ${original} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}")
    target_sources(${name} PRIVATE "${source}")
  endforeach()
  target_include_directories(${name} PUBLIC $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PUBLIC ${ARGN})
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ON
    UNITY_BUILD_BATCH_SIZE 0
    EXPORT_COMPILE_COMMANDS OFF)
endfunction()
