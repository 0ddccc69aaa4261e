find_package(Python3 REQUIRED COMPONENTS Interpreter)
if(NOT TARGET torch)
  find_package(Torch REQUIRED)
endif()
get_target_property(torch_library torch LOCATION)
cmake_path(GET torch_library PARENT_PATH torch_library_dir)

add_custom_target(attnquant-bench-scaling
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/bench.py"
    "$<TARGET_FILE:attnquant>" "${torch_library_dir}/../include"
  DEPENDS attnquant
  USES_TERMINAL VERBATIM)
