cmake_minimum_required(VERSION 3.25)
project(attnquant VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Quantizes the attention of LibTorch C++ models")

option(ATTNQUANT_BUILD_TOOL "Build the attnquant tool; needs Clang and LLVM" ON)
option(ATTNQUANT_BUILD_RUNTIME "Build attnquant::runtime; needs LibTorch" ON)
option(ATTNQUANT_DEVELOPER "Add the tests and benchmarks, and treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

include(GNUInstallDirs)

# For the product's own sources. Tests do not use it.
set(ATTNQUANT_WARNINGS -Wall -Wextra $<$<BOOL:${ATTNQUANT_DEVELOPER}>:-Werror>)

if(ATTNQUANT_BUILD_RUNTIME)
  add_subdirectory(runtime)
endif()
if(ATTNQUANT_BUILD_TOOL)
  add_subdirectory(lib)
  add_subdirectory(tool)
endif()
include(tool/cmake/Package.cmake)
if(ATTNQUANT_DEVELOPER)
  enable_testing()
  add_subdirectory(test)
endif()
