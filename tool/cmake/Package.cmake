# The package for find_package(attnquant), and the CPack archive, for either half or both.

include(CMakePackageConfigHelpers)
include("${CMAKE_CURRENT_LIST_DIR}/attnquant-rewrite.cmake")

if(NOT ATTNQUANT_BUILD_TOOL AND NOT ATTNQUANT_BUILD_RUNTIME)
  message(FATAL_ERROR "Turn on ATTNQUANT_BUILD_TOOL, ATTNQUANT_BUILD_RUNTIME or both.")
endif()

block()
  if(ATTNQUANT_BUILD_RUNTIME AND NOT ATTNQUANT_WHEEL)
    get_directory_property(Torch_DIR DIRECTORY runtime DEFINITION Torch_DIR)
    get_directory_property(torch_name DIRECTORY runtime DEFINITION torch_name)
  endif()
  # Not in the build folder itself, where find_package would take it for an installed one.
  set(staged "${PROJECT_BINARY_DIR}/CMakeFiles/package")
  configure_file("${CMAKE_CURRENT_LIST_DIR}/attnquant-config.cmake.in"
    "${staged}/attnquant-config.cmake" @ONLY)
  write_basic_package_version_file("${staged}/attnquant-config-version.cmake"
    COMPATIBILITY SameMajorVersion)

  install(EXPORT attnquant-targets NAMESPACE attnquant:: DESTINATION "${ATTNQUANT_CMAKE_DIR}")
  install(FILES
    "${staged}/attnquant-config.cmake"
    "${staged}/attnquant-config-version.cmake"
    "${CMAKE_CURRENT_LIST_DIR}/attnquant-link-graph.cmake"
    "${CMAKE_CURRENT_LIST_DIR}/attnquant-rewrite.cmake"
    DESTINATION "${ATTNQUANT_CMAKE_DIR}")
endblock()

if(ATTNQUANT_WHEEL)
  # conda's compiler gives each program a search path into its environment.
  foreach(file IN ITEMS bin/attnquant "${ATTNQUANT_PRIVATE_DIR}/runtime/libattnquant_prebuilt.so")
    install(CODE "file(RPATH_REMOVE FILE \"\${CMAKE_INSTALL_PREFIX}/${file}\")")
  endforeach()
elseif(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
    "attnquant-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_BINARY_DIR}/")
  include(CPack)
endif()
