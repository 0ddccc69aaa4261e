find_package(Torch REQUIRED GLOBAL)
find_package(fmt REQUIRED GLOBAL)
find_package(hwy REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(yaml-cpp REQUIRED GLOBAL)

# What the sources below need. The tests build some of them again, under the
# sanitizers.
add_library(attnquant_runtime_options INTERFACE)
target_include_directories(attnquant_runtime_options INTERFACE include src)
# A fused multiply-add rounds once, and would change the bits.
target_compile_options(attnquant_runtime_options INTERFACE -ffp-contract=off)
target_link_libraries(attnquant_runtime_options INTERFACE
  fmt::fmt-header-only
  hwy::hwy
  nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

function(attnquant_runtime_part name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE attnquant_runtime_options)
  target_compile_options(${name} PRIVATE ${ATTNQUANT_WARNINGS})
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  target_sources(attnquant_runtime PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

add_library(attnquant_runtime SHARED)
add_library(attnquant::runtime ALIAS attnquant_runtime)

# The folders of src are its layers: see docs/architecture.md. The first
# two parts do not parse LibTorch's tensor headers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} src/*.cpp)
set(parsers ${sources})
list(FILTER parsers INCLUDE REGEX "^src/(base/|io/|recipe/|scheme/(scheme|validate)|search/knapsack)")
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "/kernels/")
list(REMOVE_ITEM sources ${parsers} ${kernels})

attnquant_runtime_part(attnquant_runtime_parsers ${parsers})
target_link_libraries(attnquant_runtime_parsers PRIVATE c10)

attnquant_runtime_part(attnquant_runtime_kernels ${kernels})
# Also in a debug build: unoptimized SIMD wrappers are a hundred times slower.
target_compile_options(attnquant_runtime_kernels PRIVATE -O2)

attnquant_runtime_part(attnquant_runtime_tensors ${sources})
target_link_libraries(attnquant_runtime_tensors PRIVATE torch)
target_precompile_headers(attnquant_runtime_tensors PRIVATE src/base/libtorch.h)

target_include_directories(attnquant_runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(attnquant_runtime PUBLIC cxx_std_20)
target_link_libraries(attnquant_runtime
  PUBLIC torch
  PRIVATE $<BUILD_INTERFACE:attnquant_runtime_options>)
# The installed library looks beside itself, then where its dependencies were
# found, so its prefix can be moved.
set_target_properties(attnquant_runtime PROPERTIES
  EXPORT_NAME runtime
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>
  INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS attnquant_runtime EXPORT attnquant-targets)
install(DIRECTORY include/ TYPE INCLUDE)
