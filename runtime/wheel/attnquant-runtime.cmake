# Builds the wheel's runtime against the user's LibTorch, once for each LibTorch and compiler.
# find_package(attnquant) does so by itself. For another build system:
#
#   cmake -DTORCH=<folder with include and lib> -DOUTPUT=<folder> -P attnquant-runtime.cmake

include_guard(GLOBAL)
cmake_policy(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/../../attnquant/runtime/cmake/attnquant-libtorch.cmake")

function(_attnquant_run_step)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT status EQUAL 0)
    message(NOTICE "${log}")
    message(FATAL_ERROR "attnquant could not build its runtime for ${torch_name} with "
      "${compiler}. It needs GCC 11 or Clang 17 or later. The output is above.")
  endif()
endfunction()

function(_attnquant_runtime_cache result)
  if(NOT "$ENV{ATTNQUANT_CACHE_DIR}" STREQUAL "")
    set(folder "$ENV{ATTNQUANT_CACHE_DIR}")
  elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
    set(folder "$ENV{XDG_CACHE_HOME}/attnquant")
  else()
    set(folder "$ENV{HOME}/.cache/attnquant")
  endif()
  cmake_path(ABSOLUTE_PATH folder)
  execute_process(COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}/runtimes" ERROR_QUIET)
  execute_process(COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/runtimes/.used"
    RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "attnquant keeps the runtimes that it builds in ${folder}/runtimes, and "
      "cannot write there. Name another folder in the environment variable ATTNQUANT_CACHE_DIR.")
  endif()
  set(${result} "${folder}/runtimes" PARENT_SCOPE)
endfunction()

# Fills `output` with lib/ and include/. It is a copy, so a program outlives the cache. Needs
# torch_include, torch_lib and torch_name. The further arguments are options for cmake.
function(_attnquant_provide_runtime output compiler flags)
  cmake_path(SET sources NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../attnquant/runtime")
  # These choose the standard library. Others, such as -ffast-math, would change the bits.
  separate_arguments(flags UNIX_COMMAND "${flags}")
  string(REGEX REPLACE "(^|;)--?(sysroot|target);" "\\1--\\2=" flags "${flags}")
  string(REGEX REPLACE "(^|;)-B;" "\\1-B" flags "${flags}")
  list(FILTER flags INCLUDE REGEX "^(--sysroot=|--gcc-[a-z-]+=|--target=|-stdlib=|-B.)")
  list(TRANSFORM flags REPLACE ".+" "\"\\0\"")
  list(JOIN flags " " flags)

  execute_process(COMMAND ${compiler} -dumpmachine OUTPUT_VARIABLE machine)
  execute_process(COMMAND ${compiler} --version OUTPUT_VARIABLE version)
  # The first word is the name that it was called by.
  string(REGEX REPLACE "^[^ ]+ ([^\n]*).*" "\\1" version "${version}")
  file(REAL_PATH "${torch_lib}/libtorch_cpu.so" library)
  file(SIZE "${library}" size)
  set(arguments "${compiler}")
  list(FILTER arguments INCLUDE REGEX "^-")
  set(identity "${machine};${version};${arguments};${flags};${library};${size};${torch_name}")
  file(GLOB_RECURSE files "${sources}/*")
  foreach(file IN LISTS files)
    file(SHA1 "${file}" hash)
    string(APPEND identity "${hash}")
  endforeach()
  string(SHA1 key "${identity}")
  set(stamp "${key}: ${torch_name} in ${torch_lib}")
  if(EXISTS "${output}/built-for.txt")
    file(READ "${output}/built-for.txt" present)
    if(present STREQUAL stamp)
      return()
    endif()
  endif()

  _attnquant_runtime_cache(cache)
  set(entry "${cache}/${key}")
  file(LOCK "${entry}.lock" GUARD FUNCTION)
  if(NOT EXISTS "${entry}.done" OR NOT EXISTS "${entry}")
    message(STATUS "attnquant: building the runtime for ${torch_name}. This takes a few "
      "minutes, once for each LibTorch and compiler")
    file(REMOVE_RECURSE "${entry}.done" "${entry}" "${entry}.build")
    list(JOIN compiler "\\;" command)
    _attnquant_run_step("${CMAKE_COMMAND}" -S "${sources}" -B "${entry}.build" ${ARGN}
      "-DCMAKE_CXX_COMPILER=${command}" "-DCMAKE_CXX_FLAGS=${flags}" -DCMAKE_BUILD_TYPE=
      -DCMAKE_SHARED_LINKER_FLAGS= "-DCMAKE_INSTALL_PREFIX=${entry}"
      "-Dtorch_include=${torch_include}" "-Dtorch_lib=${torch_lib}")
    cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
    _attnquant_run_step("${CMAKE_COMMAND}" --build "${entry}.build" --parallel ${cores})
    _attnquant_run_step("${CMAKE_COMMAND}" -E env --unset=DESTDIR
      "${CMAKE_COMMAND}" --install "${entry}.build")
    file(REMOVE_RECURSE "${entry}.build")
    file(TOUCH "${entry}.done")
  endif()
  # Unlike file(COPY), this gives new times, so that what includes the headers is compiled again.
  execute_process(COMMAND "${CMAKE_COMMAND}" -E copy_directory "${entry}" "${output}"
    COMMAND_ERROR_IS_FATAL ANY)
  file(WRITE "${output}/built-for.txt" "${stamp}")
endfunction()

# Defines attnquant::runtime for the target `torch` and this project's compiler.
function(_attnquant_import_runtime)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "Enable the language CXX before find_package(attnquant)")
  endif()
  _attnquant_locate_libtorch()
  _attnquant_describe_libtorch()
  set(flags "${CMAKE_CXX_FLAGS}")
  if(CMAKE_SYSROOT)
    string(APPEND flags " \"--sysroot=${CMAKE_SYSROOT}\"")
  endif()
  foreach(setting IN ITEMS TARGET EXTERNAL_TOOLCHAIN)
    if(CMAKE_CXX_COMPILER_${setting} AND CMAKE_CXX_COMPILE_OPTIONS_${setting})
      string(APPEND flags
        " \"${CMAKE_CXX_COMPILE_OPTIONS_${setting}}${CMAKE_CXX_COMPILER_${setting}}\"")
    endif()
  endforeach()
  separate_arguments(arguments UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
  string(REPLACE " Multi-Config" "" generator "${CMAKE_GENERATOR}")
  set(output "${CMAKE_BINARY_DIR}/attnquant-runtime")
  set(compiler "${CMAKE_CXX_COMPILER}" ${arguments})
  _attnquant_provide_runtime("${output}" "${compiler}" "${flags}"
    -G "${generator}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}")

  add_library(attnquant::runtime SHARED IMPORTED GLOBAL)
  set_target_properties(attnquant::runtime PROPERTIES
    IMPORTED_LOCATION "${output}/lib/libattnquant_runtime.so"
    IMPORTED_SONAME libattnquant_runtime.so
    IMPORTED_LINK_DEPENDENT_LIBRARIES "${output}/lib/libattnquant_prebuilt.so"
    INTERFACE_INCLUDE_DIRECTORIES "${output}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_${torch_standard}
    INTERFACE_LINK_LIBRARIES torch)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  if(NOT TORCH OR NOT OUTPUT)
    message(FATAL_ERROR "Give -DTORCH=<LibTorch's folder> and -DOUTPUT=<folder> before -P")
  endif()
  cmake_path(ABSOLUTE_PATH TORCH)
  cmake_path(ABSOLUTE_PATH OUTPUT)
  set(torch_include "${TORCH}/include")
  set(torch_lib "${TORCH}/lib")
  _attnquant_describe_libtorch()
  separate_arguments(compiler UNIX_COMMAND "$ENV{CXX}")
  if(NOT compiler)
    set(compiler c++)
  endif()
  find_program(ninja ninja)
  if(ninja)
    set(generator -G Ninja)
  endif()
  _attnquant_provide_runtime("${OUTPUT}" "${compiler}" "$ENV{CXXFLAGS}" ${generator})
endif()
