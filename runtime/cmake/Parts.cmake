# The runtime's sources, in four lists. The folders of src are its layers: see
# docs/architecture.md. Only `tensors` parses LibTorch's tensor headers, and `kernels` and `yaml`
# need no LibTorch at all.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH runtime_dir)
file(GLOB_RECURSE tensors CONFIGURE_DEPENDS RELATIVE "${runtime_dir}" "${runtime_dir}/src/*.cpp")
set(kernels_pattern "/kernels/")
set(yaml_pattern "/yaml_library")
set(parsers_pattern "^src/(base/|io/|recipe/|scheme/(scheme|validate)|search/knapsack)")
foreach(part IN ITEMS kernels yaml parsers)
  set(${part} ${tensors})
  list(FILTER ${part} INCLUDE REGEX "${${part}_pattern}")
  list(FILTER tensors EXCLUDE REGEX "${${part}_pattern}")
  list(TRANSFORM ${part} PREPEND "${runtime_dir}/")
endforeach()
list(TRANSFORM tensors PREPEND "${runtime_dir}/")

# A fused multiply-add rounds once, and would change the bits.
set(runtime_compile_options -ffp-contract=off)
# With lazy binding, the check for another LibTorch runs before a missing function is noticed.
set(runtime_link_options LINKER:-z,lazy LINKER:--exclude-libs,ALL)

# Halves the time of a whole build, since each unit instantiates the same templates again.
function(attnquant_build_in_few_units target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH path "${runtime_dir}/src" "${source}")
    if(path MATCHES "^(base|io|recipe)/")
      set(group text)
    elseif(path MATCHES "^(workflow|environment|measure|compare|search)/")
      set(group workflow)
    elseif(path MATCHES "^(cache|packed)/")
      set(group cache)
    else()
      set(group quantizer)
    endif()
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
