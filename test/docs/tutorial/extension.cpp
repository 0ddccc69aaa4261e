// A user's Python extension, which never mentions attnquant.
#include "decoder.h"

#include <torch/extension.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("run", [](const torch::Tensor& tokens) {
    torch::NoGradGuard no_gradient;
    return Decoder().run(tokens, tokens.size(1) - 2);
  });
}
