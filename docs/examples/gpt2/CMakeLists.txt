cmake_minimum_required(VERSION 3.25)
project(gpt2 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Torch REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(attnquant REQUIRED)

# Reads checkpoints and tokens, and scores logits.
add_library(gpt2-support STATIC
  checkpoint.cpp ../common/job.cpp ../common/scoring.cpp ../common/weights.cpp)
target_include_directories(gpt2-support PUBLIC ..)
target_link_libraries(gpt2-support PUBLIC torch nlohmann_json::nlohmann_json)
target_precompile_headers(gpt2-support PRIVATE <torch/torch.h> <nlohmann/json.hpp>)

foreach(program original quantized)
  add_executable(gpt2-${program} ${program}.cpp model.cpp)
  target_link_libraries(gpt2-${program} PRIVATE gpt2-support)
  target_precompile_headers(gpt2-${program} REUSE_FROM gpt2-support)
endforeach()

# Compiles this program from a rewritten copy of model.h and model.cpp, and links the runtime.
attnquant_rewrite(gpt2-quantized)
