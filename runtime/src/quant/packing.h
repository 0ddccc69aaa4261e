// Between points of a grid, as float32, and the bytes that store them.
#pragma once

#include <attnquant/config.h>

#include "libtorch.h"

namespace attnquant::detail {

class Packing {
 public:
  /// Fails for a format that has no type to store it.
  explicit Packing(const Config& cfg);

  at::Tensor pack(const at::Tensor& points) const;
  /// Takes any type of one byte. The result is a new tensor.
  at::Tensor unpack(const at::Tensor& codes) const;

  /// That of a single code.
  at::ScalarType type() const {
    return type_;
  }

 private:
  at::Tensor convert(const at::Tensor& codes) const;

  Format format_;
  at::ScalarType type_ = at::kByte;
  bool is_packed_ = false;
};

} // namespace attnquant::detail
