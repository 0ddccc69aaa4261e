cmake_minimum_required(VERSION 3.25)
project(attnquant VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Quantizes the attention of LibTorch C++ models")

option(ATTNQUANT_BUILD_TOOL "Build the attnquant tool; needs Clang and LLVM" ON)
option(ATTNQUANT_BUILD_RUNTIME "Build attnquant::runtime; needs LibTorch" ON)
option(ATTNQUANT_DEVELOPER "Add the tests and benchmarks, and treat warnings as errors" OFF)
option(ATTNQUANT_WHEEL "Lay out the wheel; pyproject.toml sets this" OFF)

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

if(ATTNQUANT_WHEEL)
  set(CMAKE_INSTALL_LIBDIR lib)
  set(CMAKE_SKIP_RPATH ON)
endif()
include(GNUInstallDirs)
set(ATTNQUANT_CMAKE_DIR "${CMAKE_INSTALL_LIBDIR}/cmake/attnquant")
set(ATTNQUANT_PRIVATE_DIR "${CMAKE_INSTALL_LIBDIR}/attnquant")

# For the product's own sources. Tests do not use it.
set(ATTNQUANT_WARNINGS -Wall -Wextra $<$<BOOL:${ATTNQUANT_DEVELOPER}>:-Werror>)
# A project that adds this one may have put LibTorch's old ABI in CMAKE_CXX_FLAGS. Code that links
# Clang or yaml-cpp needs the system's.
set(ATTNQUANT_SYSTEM_ABI -U_GLIBCXX_USE_CXX11_ABI)

if(ATTNQUANT_WHEEL)
  include(tool/cmake/Notices.cmake)
  add_subdirectory(runtime/wheel)
elseif(ATTNQUANT_BUILD_RUNTIME)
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
