#pragma once

namespace at {

class IntArrayRef {};

// Holds no numbers, only how many quantizers its inputs have passed.
class Tensor {
 public:
  int quantized = 0;

  Tensor transpose(long, long) const {
    return *this;
  }
  Tensor softmax(long) const {
    return *this;
  }
  const Tensor* chunk(long, long) const;
};

} // namespace at
