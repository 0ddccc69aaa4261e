add_executable(attnquant-runtime-speed EXCLUDE_FROM_ALL speed.cpp)
target_link_libraries(attnquant-runtime-speed PRIVATE attnquant::runtime)
add_custom_target(attnquant-bench-runtime
  COMMAND attnquant-runtime-speed
  COMMAND sh -c "\"\${MODELOPT_PYTHON:-python3}\" \"$0\""
          ${CMAKE_CURRENT_SOURCE_DIR}/modelopt_speed.py
  USES_TERMINAL
  VERBATIM)
