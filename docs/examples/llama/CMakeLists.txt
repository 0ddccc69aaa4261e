cmake_minimum_required(VERSION 3.25)
project(llama LANGUAGES C CXX)

find_package(Torch REQUIRED)
find_package(attnquant REQUIRED)

include(../common/support.cmake)
add_support_library(llama-support checkpoint.cpp)
target_include_directories(llama-support PUBLIC .)

add_executable(llama main.cpp model.cpp)
target_include_directories(llama PRIVATE floats)
target_link_libraries(llama PRIVATE llama-support)
target_precompile_headers(llama REUSE_FROM llama-support)

# Compiles this program from a rewritten copy of the model and its cache, and links the runtime.
attnquant_rewrite(llama OPTIONS --pack --strict)

# The rest is for the benchmarks.
include(../../../test/bench/decode/decode.cmake)
include(../../../test/bench/quality/quality.cmake)
add_quality_programs(llama-quality llama-support subject.cpp model.cpp)
target_include_directories(llama-quality PRIVATE floats)
target_include_directories(llama-quality-packed PRIVATE floats)
target_compile_definitions(llama-quality PRIVATE LLAMA_NO_HEAD_REPEAT)
