cmake_minimum_required(VERSION 3.25)
project(llama LANGUAGES C CXX)

find_package(Torch REQUIRED)
find_package(attnquant REQUIRED)

include(../common/support.cmake)
add_support_library(llama-support checkpoint.cpp cost.cpp evaluate.cpp)

function(add_model model)
  add_library(${model} STATIC model.cpp)
  target_include_directories(${model} PUBLIC . floats)
  target_link_libraries(${model} PUBLIC llama-support)
  target_precompile_headers(${model} REUSE_FROM llama-support)
endfunction()

function(add_program program source model)
  add_executable(${program} ${ARGN} ${source})
  target_link_libraries(${program} PRIVATE ${model})
  target_precompile_headers(${program} REUSE_FROM llama-support)
endfunction()

add_model(original-model)
add_program(llama-original original.cpp original-model)

# The same model.cpp with another cache.h. It is not rewritten: that cache calls the runtime itself.
add_program(llama-kv-cache "model.cpp;kv_cache/main.cpp" llama-support)
target_include_directories(llama-kv-cache PRIVATE . kv_cache)
target_compile_definitions(llama-kv-cache PRIVATE LLAMA_CACHE_ATTENDS)
target_link_libraries(llama-kv-cache PRIVATE attnquant::runtime)
set_target_properties(llama-kv-cache PROPERTIES UNITY_BUILD ON)

foreach(placement cache product)
  add_model(${placement}-model)
  attnquant_rewrite(${placement}-model OPTIONS --kv-at=${placement} --strict)
  add_program(llama-${placement} rewritten.cpp ${placement}-model)
  target_compile_definitions(llama-${placement} PRIVATE LLAMA_PLACEMENT="${placement}")
endforeach()
# The quantizers at the product then see the heads that the cache holds, and no copies.
target_compile_definitions(product-model PRIVATE LLAMA_NO_HEAD_REPEAT)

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
target_compile_definitions(llama-quality PRIVATE LLAMA_NO_HEAD_REPEAT)
