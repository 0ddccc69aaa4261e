// Just enough of LibTorch for tests of files, flags and builds. It parses in
// milliseconds.
#pragma once

#include <ATen/ATen.h>

#ifndef STAND_IN_VERSION
#define STAND_IN_VERSION 1
#endif

#define TORCH_MODULE(Name) using Name = Name##Impl*

using int64_t = __INT64_TYPE__;

namespace torch {

using namespace at;

namespace nn {

class Module {
 public:
  virtual ~Module() = default;

  template <typename Child>
  Child register_module(const char*, Child child) {
    return child;
  }
};

class Linear {
 public:
  Linear(decltype(nullptr));
  Linear(long in_features, long out_features);
  Tensor operator()(const Tensor& input);
};

} // namespace nn
} // namespace torch
