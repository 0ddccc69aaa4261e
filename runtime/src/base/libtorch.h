// The parts of LibTorch that the runtime uses. It is precompiled.
#pragma once

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/TracerMode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>
#include <torch/version.h>

#define ATTNQUANT_TORCH_BEFORE(minor) \
  (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < (minor))
