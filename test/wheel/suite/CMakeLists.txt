# The runtime's tests as a user's project: on an installed wheel, and on any LibTorch.
cmake_minimum_required(VERSION 3.25)
project(suite LANGUAGES C CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Torch REQUIRED)
find_package(attnquant REQUIRED)

set(cases "${CMAKE_CURRENT_SOURCE_DIR}/../../runtime")
file(GLOB sources "${cases}/*.cpp")
# From source, since it must have LibTorch's ABI.
set(gtest "${GOOGLETEST}/src/gtest-all.cc" "${GOOGLETEST}/src/gtest_main.cc")
set_source_files_properties(${gtest} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

add_executable(suite ${sources} ${gtest})
target_compile_features(suite PRIVATE cxx_std_20)
target_compile_options(suite PRIVATE -O0)
include("${cases}/Inputs.cmake")
target_compile_definitions(suite PRIVATE ${runtime_test_inputs} ATTNQUANT_PREBUILT_KERNELS)
target_include_directories(suite PRIVATE "${GOOGLETEST}" "${GOOGLETEST}/include")
# For nlohmann_json.
target_compile_options(suite PRIVATE "-idirafter${attnquant_DIR}/../../attnquant/runtime/libraries")
target_link_libraries(suite PRIVATE attnquant::runtime)
# GCC 11 can crash on nlohmann_json when it comes after a precompiled header.
target_precompile_headers(suite PRIVATE <nlohmann/json.hpp> <torch/torch.h> "${cases}/packed_support.h")
