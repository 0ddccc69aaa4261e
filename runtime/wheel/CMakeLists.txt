# The runtime's share of the wheel. What needs no LibTorch is prebuilt, with its libraries inside.
# The rest goes in as source, for attnquant-runtime.cmake to build against the user's LibTorch.
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
include(../cmake/Parts.cmake)

function(include_folder_of result target)
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  list(GET folders 0 ${result})
  return(PROPAGATE ${result})
endfunction()
include_folder_of(fmt_folder fmt::fmt-header-only)
include_folder_of(hwy_folder hwy::hwy)
include_folder_of(json_folder nlohmann_json::nlohmann_json)

add_library(attnquant_prebuilt SHARED ${kernels} ${yaml} highway_targets.cpp)
target_include_directories(attnquant_prebuilt PRIVATE ../include ../src)
target_include_directories(attnquant_prebuilt SYSTEM PRIVATE "${hwy_folder}")
target_compile_options(attnquant_prebuilt PRIVATE
  ${ATTNQUANT_WARNINGS} ${runtime_compile_options} -O2)
target_link_libraries(attnquant_prebuilt PRIVATE yaml-cpp::yaml-cpp)
# libgcc stays shared, because exceptions pass through, and a process can have only one unwinder.
target_link_options(attnquant_prebuilt PRIVATE -static-libstdc++ LINKER:--no-undefined
  "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

set(destination "${ATTNQUANT_PRIVATE_DIR}/runtime")
install(TARGETS attnquant_prebuilt DESTINATION "${destination}")
install(FILES project/CMakeLists.txt DESTINATION "${destination}")
install(DIRECTORY ../cmake ../include ../src DESTINATION "${destination}")
install(DIRECTORY "${fmt_folder}/fmt" "${json_folder}/nlohmann"
  DESTINATION "${destination}/libraries")
install(FILES attnquant-runtime.cmake DESTINATION "${ATTNQUANT_CMAKE_DIR}")
