cmake_minimum_required(VERSION 3.25)
project(gpt2 LANGUAGES C CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Torch REQUIRED)
find_package(attnquant REQUIRED)

include(../common/support.cmake)
add_support_library(gpt2-support checkpoint.cpp)

foreach(program original quantized)
  add_executable(gpt2-${program} ${program}.cpp model.cpp)
  target_link_libraries(gpt2-${program} PRIVATE gpt2-support)
  target_precompile_headers(gpt2-${program} REUSE_FROM gpt2-support)
endforeach()

# Compiles this program from a rewritten copy of model.h and model.cpp, and links the runtime.
attnquant_rewrite(gpt2-quantized)

include(../../../test/bench/quality/quality.cmake)
add_quality_programs(gpt2-quality gpt2-support subject.cpp model.cpp)
