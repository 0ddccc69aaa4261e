# What `./dev bench decode` runs, as a part of the Llama example's project. See form.h.

# For all, since they share one precompiled header.
target_compile_options(llama-support PUBLIC -fPIC)

add_executable(llama-decode EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/main.cpp)
target_link_libraries(llama-decode PRIVATE llama-support attnquant::runtime ${CMAKE_DL_LIBS})
target_precompile_headers(llama-decode REUSE_FROM llama-support)

# `cache` is the folder of a cache.h. Further arguments are macros.
function(add_form name model cache)
  set(form llama-form-${name})
  add_library(${form} MODULE EXCLUDE_FROM_ALL ${model} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/form.cpp)
  target_include_directories(${form} PRIVATE ${cache})
  target_compile_definitions(${form} PRIVATE ${ARGN})
  target_link_libraries(${form} PRIVATE llama-support attnquant::runtime)
  target_precompile_headers(${form} REUSE_FROM llama-support)
  set_target_properties(${form} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} SUFFIX .form UNITY_BUILD ON
    DEFINE_SYMBOL "" POSITION_INDEPENDENT_CODE OFF)
  add_dependencies(llama-decode ${form})
endfunction()

add_form(written model.cpp floats)

# The edit that attnquant::KvCache asks of a model: `attend` in place of the head repeat and SDPA.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model.cpp)
file(READ model.cpp source)
string(REGEX REPLACE "auto .keys, values. = ([^\n]*).*scaled_dot_product_attention[^;]*"
  "\\1\n  auto y = cache.attend(q)" source "${source}")
set(edited ${CMAKE_CURRENT_BINARY_DIR}/by_hand.cpp)
file(CONFIGURE OUTPUT ${edited} CONTENT "${source}" @ONLY)
add_form(by_hand ${edited} ${CMAKE_CURRENT_LIST_DIR}/by_hand LLAMA_BY_HAND)

add_form(unrepeated model.cpp floats LLAMA_NO_HEAD_REPEAT)
attnquant_rewrite(llama-form-unrepeated OPTIONS --kv-at=product --strict)

add_form(packed model.cpp floats LLAMA_PACKED)
attnquant_rewrite(llama-form-packed OPTIONS --pack --strict)
