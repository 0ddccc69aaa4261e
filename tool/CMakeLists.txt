add_executable(attnquant Main.cpp)
add_executable(attnquant::attnquant ALIAS attnquant)
target_link_libraries(attnquant PRIVATE attnquant-lib)
target_compile_options(attnquant PRIVATE ${ATTNQUANT_WARNINGS})
target_compile_definitions(attnquant PRIVATE "ATTNQUANT_VERSION=\"${PROJECT_VERSION}\""
  "ATTNQUANT_CMAKE_DIR=\"../${ATTNQUANT_CMAKE_DIR}\"")

get_target_property(llvm_library_dir attnquant-lib LLVM_LIBRARY_DIR)
set_target_properties(attnquant PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin"
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};${llvm_library_dir}"
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS attnquant EXPORT attnquant-targets)
