# What each example's project needs before its own targets.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(nlohmann_json REQUIRED)

# A library that reads checkpoints and tokens, and scores logits. Further arguments are sources.
function(add_support_library name)
  set(common ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${name} STATIC ${ARGN} ${common}/job.cpp ${common}/scoring.cpp ${common}/weights.cpp)
  target_include_directories(${name} PUBLIC ${common}/..)
  target_link_libraries(${name} PUBLIC torch nlohmann_json::nlohmann_json)
  target_precompile_headers(${name} PRIVATE <torch/torch.h> <nlohmann/json.hpp>)
  # Each unit costs seconds, however small it is.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
endfunction()
