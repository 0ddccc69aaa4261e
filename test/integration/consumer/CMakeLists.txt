cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(ATTNQUANT_URL)
  include(FetchContent)
  FetchContent_Declare(attnquant GIT_REPOSITORY "${ATTNQUANT_URL}" GIT_TAG "${ATTNQUANT_COMMIT}")
  FetchContent_MakeAvailable(attnquant)
else()
  find_package(attnquant 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
attnquant_rewrite(consumer OPTIONS --strict)
