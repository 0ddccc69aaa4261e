find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(Clang REQUIRED CONFIG)
if(NOT TARGET torch)
  find_package(Torch REQUIRED)
endif()
find_program(ATTNQUANT_LIT lit REQUIRED)
find_program(ATTNQUANT_CLANG clang++ HINTS "${LLVM_TOOLS_BINARY_DIR}" REQUIRED)
find_program(ATTNQUANT_FILECHECK FileCheck
  HINTS "${LLVM_TOOLS_BINARY_DIR}" "${LLVM_INSTALL_PREFIX}/libexec/llvm" REQUIRED)

get_target_property(torch_library torch LOCATION)
cmake_path(GET torch_library PARENT_PATH torch_library_dir)
cmake_path(GET torch_library_dir PARENT_PATH torch_prefix)
set(torch_flags -std=c++20
  -isystem "${torch_prefix}/include" -isystem "${torch_prefix}/include/torch/csrc/api/include")
set(torch_pch "${CMAKE_CURRENT_BINARY_DIR}/torch.pch")
file(CONFIGURE OUTPUT torch-pch.h CONTENT "#include <torch/torch.h>\n")
set(first_pch "${CMAKE_CURRENT_BINARY_DIR}/first.pch")
set(precompile "${ATTNQUANT_CLANG}" ${torch_flags} -fpch-instantiate-templates -c -x c++-header)
add_custom_command(OUTPUT "${torch_pch}" "${first_pch}"
  COMMAND ${precompile} torch-pch.h -o "${first_pch}" -MD -MF torch.pch.d -MQ "${torch_pch}"
  COMMAND ${precompile} -include-pch "${first_pch}" "${second_pch_header}" -o "${torch_pch}"
  DEPENDS "${second_pch_header}"
  DEPFILE torch.pch.d
  COMMENT "Precompiling LibTorch for the tests"
  VERBATIM)
add_custom_target(attnquant-lit-pch DEPENDS "${torch_pch}")
add_dependencies(attnquant-test-programs attnquant-lit-pch attnquant)

set(runtime_library "")
if(TARGET attnquant::runtime)
  set(runtime_library "$<TARGET_FILE:attnquant::runtime>")
endif()
file(READ lit.site.cfg.py.in site)
string(CONFIGURE "${site}" site @ONLY)
file(GENERATE OUTPUT lit.site.cfg.py CONTENT "${site}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS lit.site.cfg.py.in)

add_test(NAME lit COMMAND "${ATTNQUANT_LIT}" -sv "${CMAKE_CURRENT_BINARY_DIR}")
