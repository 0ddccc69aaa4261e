add_executable(attnquant-runtime-speed EXCLUDE_FROM_ALL speed.cpp)
target_link_libraries(attnquant-runtime-speed PRIVATE attnquant::runtime)
add_custom_target(attnquant-bench-runtime
  COMMAND attnquant-runtime-speed
  COMMAND sh -c "\"\${MODELOPT_PYTHON:-python3}\" \"$0\""
          ${CMAKE_CURRENT_SOURCE_DIR}/modelopt_speed.py
  USES_TERMINAL
  VERBATIM)

add_executable(attnquant-cache-speed EXCLUDE_FROM_ALL cache_speed.cpp)
target_link_libraries(attnquant-cache-speed PRIVATE attnquant::runtime ${CMAKE_DL_LIBS})
add_custom_target(attnquant-bench-cache
  COMMAND sh -c "GGML_CPU_LIBRARY=$(\"\${LLAMA_CPP_PYTHON:-python3}\" \"$1\") \"$0\""
          $<TARGET_FILE:attnquant-cache-speed> ${CMAKE_CURRENT_SOURCE_DIR}/find_ggml.py
  USES_TERMINAL
  VERBATIM)
