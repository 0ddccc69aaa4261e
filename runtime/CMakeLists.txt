find_package(Torch REQUIRED GLOBAL)
find_package(fmt REQUIRED)

add_library(attnquant_runtime SHARED src/error.cpp)
add_library(attnquant::runtime ALIAS attnquant_runtime)
set_target_properties(attnquant_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(attnquant_runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(attnquant_runtime PUBLIC cxx_std_20)
target_link_libraries(attnquant_runtime PUBLIC torch PRIVATE fmt::fmt-header-only)

install(TARGETS attnquant_runtime EXPORT attnquant-targets)
install(DIRECTORY include/ TYPE INCLUDE)
