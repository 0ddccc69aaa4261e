#pragma once

#include <ATen/core/Tensor.h>

namespace attnquant {

class TensorQuantizer {
 public:
  template <typename Owner>
  TensorQuantizer(Owner&, const char*) {}

  at::Tensor operator()(const at::Tensor& x, const char* = "") const {
    return {x.quantized + step_};
  }

 private:
  int step_ = 1;
};

} // namespace attnquant
