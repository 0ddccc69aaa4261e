# The programs that `./dev bench quality` runs, for the example whose support library is `support`:
# `name`, whose cache holds floats, and `name-packed`, whose cache holds codes. Further arguments
# are the sources of its model and of its `load_subject`.
function(add_quality_programs name support)
  set(quality ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${name}-main STATIC EXCLUDE_FROM_ALL
    ${quality}/decoding.cpp ${quality}/main.cpp ${quality}/predictions.cpp ${quality}/search.cpp)
  target_include_directories(${name}-main PUBLIC ${quality}/..)
  target_link_libraries(${name}-main PUBLIC ${support} attnquant::runtime)
  target_precompile_headers(${name}-main REUSE_FROM ${support})
  # It is no part of the model, so the demo's diff need not look at it.
  set_target_properties(${name}-main PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)

  foreach(program IN ITEMS ${name} ${name}-packed)
    add_executable(${program} EXCLUDE_FROM_ALL ${ARGN})
    target_link_libraries(${program} PRIVATE ${name}-main)
    target_precompile_headers(${program} REUSE_FROM ${support})
  endforeach()
  attnquant_rewrite(${name} OPTIONS --kv-at=product --strict)
  attnquant_rewrite(${name}-packed OPTIONS --pack --strict)
endfunction()
