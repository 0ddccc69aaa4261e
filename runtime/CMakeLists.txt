find_package(Torch REQUIRED GLOBAL)
include(cmake/attnquant-libtorch.cmake)
_attnquant_locate_libtorch()
_attnquant_describe_libtorch()
_attnquant_write_built_for("${CMAKE_CURRENT_BINARY_DIR}/include")

find_package(fmt REQUIRED GLOBAL)
find_package(hwy REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(yaml-cpp REQUIRED GLOBAL)

include(cmake/Parts.cmake)

# What the sources below need. The tests build some of them again, under the
# sanitizers.
add_library(attnquant_runtime_options INTERFACE)
target_include_directories(attnquant_runtime_options INTERFACE include src)
target_compile_options(attnquant_runtime_options INTERFACE ${runtime_compile_options})
target_link_libraries(attnquant_runtime_options INTERFACE
  fmt::fmt-header-only
  hwy::hwy
  nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

add_library(attnquant_runtime SHARED)
add_library(attnquant::runtime ALIAS attnquant_runtime)

foreach(part IN ITEMS kernels yaml parsers tensors)
  set(name attnquant_runtime_${part})
  add_library(${name} OBJECT ${${part}})
  target_link_libraries(${name} PRIVATE attnquant_runtime_options)
  target_compile_options(${name} PRIVATE ${ATTNQUANT_WARNINGS})
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  target_sources(attnquant_runtime PRIVATE $<TARGET_OBJECTS:${name}>)
endforeach()

# Also in a debug build: unoptimized SIMD wrappers are a hundred times slower.
target_compile_options(attnquant_runtime_kernels PRIVATE -O2)
# Highway includes each source again for each instruction set.
set_target_properties(attnquant_runtime_kernels PROPERTIES UNITY_BUILD OFF)

target_compile_options(attnquant_runtime_yaml PRIVATE ${ATTNQUANT_SYSTEM_ABI})

target_link_libraries(attnquant_runtime_parsers PRIVATE c10)
target_compile_definitions(attnquant_runtime_parsers PRIVATE _GLIBCXX_USE_CXX11_ABI=${torch_abi})

target_link_libraries(attnquant_runtime_tensors PRIVATE torch)
target_precompile_headers(attnquant_runtime_tensors PRIVATE src/base/libtorch.h)

# A developer wants an edit to rebuild quickly, and clang-tidy needs a command for each source.
if(NOT ATTNQUANT_DEVELOPER)
  attnquant_build_in_few_units(attnquant_runtime_parsers)
  attnquant_build_in_few_units(attnquant_runtime_tensors)
endif()

target_include_directories(attnquant_runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(attnquant_runtime INTERFACE cxx_std_${torch_standard})
target_link_libraries(attnquant_runtime
  PUBLIC torch
  PRIVATE $<BUILD_INTERFACE:attnquant_runtime_options>)
target_link_options(attnquant_runtime PRIVATE ${runtime_link_options})
# The installed library looks beside itself, then where its dependencies were
# found, so its prefix can be moved.
set_target_properties(attnquant_runtime PROPERTIES
  EXPORT_NAME runtime
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH $ORIGIN
  INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS attnquant_runtime EXPORT attnquant-targets)
install(DIRECTORY include/ "${CMAKE_CURRENT_BINARY_DIR}/include/" TYPE INCLUDE)
install(FILES cmake/attnquant-libtorch.cmake DESTINATION "${ATTNQUANT_CMAKE_DIR}")
