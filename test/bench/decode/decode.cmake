# What `./dev bench decode` runs, as a part of the Llama example's project. See form.h.

# For all, since they share one precompiled header.
target_compile_options(llama-support PUBLIC -fPIC)

add_executable(llama-decode EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/main.cpp)
target_link_libraries(llama-decode PRIVATE llama-support attnquant::runtime ${CMAKE_DL_LIBS})
target_precompile_headers(llama-decode REUSE_FROM llama-support)

# `cache` is the folder of a cache.h. Further arguments are macros.
function(add_form name cache)
  set(form llama-form-${name})
  add_library(${form} MODULE EXCLUDE_FROM_ALL model.cpp ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/form.cpp)
  target_include_directories(${form} PRIVATE ${cache})
  target_compile_definitions(${form} PRIVATE ${ARGN})
  target_link_libraries(${form} PRIVATE llama-support attnquant::runtime)
  target_precompile_headers(${form} REUSE_FROM llama-support)
  set_target_properties(${form} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} SUFFIX .form UNITY_BUILD ON
    DEFINE_SYMBOL "" POSITION_INDEPENDENT_CODE OFF)
  add_dependencies(llama-decode ${form})
endfunction()

add_form(written floats)
add_form(by_hand kv_cache LLAMA_CACHE_ATTENDS)

add_form(unrepeated floats LLAMA_NO_HEAD_REPEAT)
attnquant_rewrite(llama-form-unrepeated OPTIONS --kv-at=product --strict)

add_form(packed floats LLAMA_PACKED)
attnquant_rewrite(llama-form-packed OPTIONS --pack --strict)
