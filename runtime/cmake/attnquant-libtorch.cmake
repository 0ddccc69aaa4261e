# What the runtime must know of a LibTorch. It is read from LibTorch's files, so it is the same
# with and without LibTorch's CMake package.

include_guard(GLOBAL)
cmake_policy(VERSION 3.25)

# Sets torch_include and torch_lib to the folders of the target `torch`, which the project may have
# defined by hand. The first is empty if the target does not name it.
function(_attnquant_locate_libtorch)
  get_target_property(folders torch INTERFACE_INCLUDE_DIRECTORIES)
  set(torch_include "")
  foreach(folder IN LISTS folders)
    string(REGEX REPLACE "/torch/csrc/api/include/?$" "" folder "${folder}")
    if(NOT torch_include AND EXISTS "${folder}/ATen/ATen.h")
      set(torch_include "${folder}")
    endif()
  endforeach()
  cmake_path(SET torch_lib NORMALIZE "${torch_include}/../lib")
  get_target_property(type torch TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    get_target_property(library torch LOCATION)
    cmake_path(GET library PARENT_PATH torch_lib)
  endif()
  return(PROPAGATE torch_include torch_lib)
endfunction()

# For those two folders, sets torch_version, torch_abi, torch_standard, and torch_name, which tells
# apart any two that need different runtimes. Refuses a LibTorch that is too old.
function(_attnquant_describe_libtorch)
  set(torch_version "")
  foreach(header torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
    if(NOT torch_version AND EXISTS "${torch_include}/${header}")
      file(STRINGS "${torch_include}/${header}" lines
        REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
      list(TRANSFORM lines REPLACE ".* " "")
      list(JOIN lines . torch_version)
    endif()
  endforeach()
  if(NOT torch_version OR NOT EXISTS "${torch_lib}/libc10.so")
    message(FATAL_ERROR "attnquant needs LibTorch 2.4 or later as shared libraries, and found "
      "none with its headers in '${torch_include}' and its libraries in '${torch_lib}'. In a "
      "CMake project, these come from the target `torch`.")
  elseif(torch_version VERSION_LESS 2.4)
    message(FATAL_ERROR
      "attnquant needs LibTorch 2.4 or later, but ${torch_lib} holds ${torch_version}")
  endif()

  # c10::demangle returns a std::string, so its symbol shows the ABI.
  file(STRINGS "${torch_lib}/libc10.so" old_symbol REGEX "^_ZN3c108demangleEPKc$" LIMIT_COUNT 1)
  set(torch_abi 1)
  set(torch_name "LibTorch ${torch_version}")
  if(old_symbol)
    set(torch_abi 0)
    string(APPEND torch_name " with the old libstdc++ ABI")
  endif()

  file(STRINGS "${torch_include}/ATen/ATen.h" demand REGEX "^#error C\\+\\+20")
  set(torch_standard 17)
  if(demand)
    set(torch_standard 20)
  endif()
  return(PROPAGATE torch_version torch_abi torch_standard torch_name)
endfunction()

# Writes attnquant/built_for.h below `folder`, for the LibTorch that was described.
function(_attnquant_write_built_for folder)
  string(REPLACE . ";" parts "${torch_version}")
  list(POP_FRONT parts major minor patch)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/built_for.h.in"
    "${folder}/attnquant/built_for.h" @ONLY)
endfunction()
