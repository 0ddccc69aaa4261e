# Builds the runtime on the user's machine. The wheel has this file beside the sources, and
# attnquant-runtime.cmake runs it with torch_include and torch_lib.
cmake_minimum_required(VERSION 3.25)
project(attnquant_runtime LANGUAGES CXX)

include(cmake/attnquant-libtorch.cmake)
include(cmake/Parts.cmake)
_attnquant_describe_libtorch()
_attnquant_write_built_for("${CMAKE_INSTALL_PREFIX}/include")

add_library(attnquant_prebuilt SHARED IMPORTED)
set_target_properties(attnquant_prebuilt PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_SOURCE_DIR}/libattnquant_prebuilt.so"
  IMPORTED_SONAME libattnquant_prebuilt.so)

add_library(attnquant_runtime SHARED ${tensors} ${parsers})
# Not as system folders, which would come after those of the compiler's configuration file.
target_include_directories(attnquant_runtime PRIVATE
  include src libraries "${torch_include}" "${torch_include}/torch/csrc/api/include")
target_compile_definitions(attnquant_runtime PRIVATE
  FMT_HEADER_ONLY NDEBUG _GLIBCXX_USE_CXX11_ABI=${torch_abi})
target_compile_options(attnquant_runtime PRIVATE ${runtime_compile_options} -O2 -w)
target_link_libraries(attnquant_runtime PRIVATE
  attnquant_prebuilt "${torch_lib}/libtorch_cpu.so" "${torch_lib}/libc10.so")
target_link_options(attnquant_runtime PRIVATE ${runtime_link_options})
set_target_properties(attnquant_runtime PROPERTIES
  CXX_STANDARD 20
  CXX_SCAN_FOR_MODULES OFF
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN;${torch_lib}")
attnquant_build_in_few_units(attnquant_runtime)

# With another LibTorch, the loader would stop at a missing symbol, before the runtime can say why.
# It lets weak ones pass.
set(weaken "*3c10*" "*N2at*" "*NK2at*" "*5torch*" "*6caffe2*")
list(TRANSFORM weaken PREPEND --weaken-symbol=)
list(JOIN weaken "' '" weaken)
add_custom_command(TARGET attnquant_runtime PRE_LINK
  COMMAND sh -c "printf '%s\\0' \"$@\" | xargs -0 -n 1 \"$0\" --wildcard '${weaken}'"
    "${CMAKE_OBJCOPY}" "$<TARGET_OBJECTS:attnquant_runtime>"
  COMMAND_EXPAND_LISTS VERBATIM)
target_link_options(attnquant_runtime PRIVATE LINKER:--no-as-needed)

install(TARGETS attnquant_runtime DESTINATION lib)
install(FILES libattnquant_prebuilt.so DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
