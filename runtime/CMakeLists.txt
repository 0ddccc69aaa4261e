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

# These two parts do not parse LibTorch's tensor headers.
attnquant_runtime_part(attnquant_runtime_parsers
  src/error.cpp
  src/io/document.cpp
  src/io/file.cpp
  src/io/parse.cpp
  src/io/safetensors.cpp
  src/recipe/config_reader.cpp
  src/recipe/config_traits.cpp
  src/recipe/config_writer.cpp
  src/recipe/presets.cpp
  src/recipe/reader.cpp
  src/recipe/resolve.cpp
  src/recipe/writer.cpp
  src/search/knapsack.cpp)
target_link_libraries(attnquant_runtime_parsers PRIVATE c10)

attnquant_runtime_part(attnquant_runtime_kernels src/kernels/kernels.cpp)
# Also in a debug build: unoptimized SIMD wrappers are a hundred times slower.
target_compile_options(attnquant_runtime_kernels PRIVATE -O2)

attnquant_runtime_part(attnquant_runtime_tensors
  src/calibrate.cpp
  src/codes.cpp
  src/collection.cpp
  src/compare/advice.cpp
  src/compare/channels.cpp
  src/compare/compare.cpp
  src/compare/diagnosis.cpp
  src/compare/json.cpp
  src/compare/output_error.cpp
  src/compare/page/heat_map.cpp
  src/compare/page/layer_chart.cpp
  src/compare/page/markup.cpp
  src/compare/page/page.cpp
  src/compare/print.cpp
  src/compare/probe.cpp
  src/compare/recorder.cpp
  src/compare/snapshot.cpp
  src/compare/tally.cpp
  src/compare/wording.cpp
  src/export.cpp
  src/layer_quantizers.cpp
  src/links.cpp
  src/quant/exact_tokens.cpp
  src/quant/fake_quant.cpp
  src/quant/footprint.cpp
  src/quant/fused.cpp
  src/quant/groups.cpp
  src/quant/histogram.cpp
  src/quant/layout.cpp
  src/quant/observer.cpp
  src/quant/packing.cpp
  src/quant/parameters.cpp
  src/quant/reference.cpp
  src/quant/tiling.cpp
  src/quantizer.cpp
  src/report.cpp
  src/rotation_pairs.cpp
  src/search/cache_shapes.cpp
  src/search/search.cpp
  src/setting_text.cpp
  src/soundness.cpp
  src/state.cpp
  src/state_file.cpp
  src/strays.cpp
  src/text_table.cpp
  src/token_mask.cpp)
target_link_libraries(attnquant_runtime_tensors PRIVATE torch)
target_precompile_headers(attnquant_runtime_tensors PRIVATE src/libtorch.h)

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
