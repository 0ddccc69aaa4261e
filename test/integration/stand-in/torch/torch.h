// Just enough of LibTorch for tests of files, flags and builds. It parses in
// milliseconds.
#pragma once

#include <ATen/ATen.h>

#ifndef STAND_IN_VERSION
#define STAND_IN_VERSION 1
#endif

namespace torch {

using namespace at;

namespace nn {

class Module {
 public:
  virtual ~Module() = default;
};

} // namespace nn
} // namespace torch
