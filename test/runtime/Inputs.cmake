# Where the runtime's tests find their files.
set(runtime_test_inputs
  ATTNQUANT_GOLDEN_FILE="${CMAKE_CURRENT_LIST_DIR}/golden.json"
  ATTNQUANT_LAYER_REFERENCE_FILE="${CMAKE_CURRENT_LIST_DIR}/layer_reference.json"
  ATTNQUANT_STORED_FOLDER="${CMAKE_CURRENT_LIST_DIR}/stored"
  ATTNQUANT_FILES_SCRIPT="${CMAKE_CURRENT_LIST_DIR}/files_test.py"
  ATTNQUANT_PYTHON="${Python3_EXECUTABLE}")
# Whether they can use LibTorch's CUDA headers.
if(TARGET torch_cuda)
  list(APPEND runtime_test_inputs ATTNQUANT_TORCH_HAS_CUDA)
endif()
