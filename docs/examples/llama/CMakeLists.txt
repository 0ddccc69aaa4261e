cmake_minimum_required(VERSION 3.25)
project(llama LANGUAGES C CXX)

find_package(Torch REQUIRED)
find_package(attnquant REQUIRED)

include(../common/support.cmake)
add_support_library(llama-support checkpoint.cpp evaluate.cpp)

# The same model.cpp, with the cache.h of the folder `cache`.
function(add_model model cache)
  add_library(${model} STATIC model.cpp)
  target_include_directories(${model} PUBLIC . ${cache})
  target_link_libraries(${model} PUBLIC llama-support)
  target_precompile_headers(${model} REUSE_FROM llama-support)
endfunction()

function(add_program program source model)
  add_executable(${program} ${ARGN} ${source})
  target_link_libraries(${program} PRIVATE ${model})
  target_precompile_headers(${program} REUSE_FROM llama-support)
endfunction()

add_model(original-model floats)
add_program(llama-original original.cpp original-model)

add_model(cache-model floats)
attnquant_rewrite(cache-model OPTIONS --kv-at=cache --strict)
add_program(llama-cache at_cache.cpp cache-model)

add_model(product-model floats)
attnquant_rewrite(product-model OPTIONS --kv-at=product --strict)
add_program(llama-product at_product.cpp product-model)

# Not rewritten: this cache calls the runtime itself.
add_model(codes-model codes)
target_link_libraries(codes-model PUBLIC attnquant::runtime)
add_program(llama-codes codes/main.cpp codes-model)

# See timing.cpp.
file(STRINGS timing.cpp quantizer_call REGEX "_ZNK9attnquant")
string(REGEX MATCH "_ZN[A-Za-z0-9_]+" quantizer_call "${quantizer_call}")
foreach(placement cache product)
  add_program(llama-${placement}-timing timing.cpp ${placement}-model EXCLUDE_FROM_ALL)
  target_link_options(llama-${placement}-timing PRIVATE LINKER:--wrap=${quantizer_call})
endforeach()

include(../../../test/bench/quality/quality.cmake)
add_quality_program(llama-quality llama-support subject.cpp model.cpp)
target_include_directories(llama-quality PRIVATE . floats)
# The quantizers at the product then see the heads that the cache holds, and no copies.
target_compile_definitions(llama-quality PRIVATE LLAMA_NO_HEAD_REPEAT)
