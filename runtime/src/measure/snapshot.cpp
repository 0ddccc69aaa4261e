#include "measure/snapshot.h"

#include "base/error.h"
#include "packed/dispatch.h"

#include <algorithm>
#include <mutex>

namespace attnquant::detail {
namespace {

at::Tensor random_state(at::Generator& generator) {
  const std::lock_guard lock(generator.mutex());
  return generator.get_state();
}

/// The same memory, in a dtype that can be compared and copied. LibTorch can do
/// little with the likes of float8 and uint16.
at::Tensor as_plain_type(const at::Tensor& x) {
  const auto size = static_cast<size_t>(x.element_size());
  // A packed tensor is among the floats, and must not be viewed as integers.
  if (x.is_quantized() || (x.is_floating_point() && size > 1) ||
      (x.is_complex() && size > 4)) {
    return x;
  }
  return x.view(
      size == 1   ? at::kByte
      : size == 2 ? at::kShort
      : size == 4 ? at::kInt
                  : at::kLong);
}

at::Tensor copy_of_buffer(const at::Tensor& buffer) {
  const at::Tensor copy = as_plain_type(buffer.detach()).clone();
  return copy.dtype() == buffer.dtype() ? copy
                                        : copy.view(buffer.scalar_type());
}

void put_back(const at::Tensor& buffer, const at::Tensor& values) {
  // Only inside this mode may an inference tensor change.
  const c10::InferenceMode mode(buffer.is_inference());
  if (buffer.sizes() != values.sizes() || buffer.dtype() != values.dtype() ||
      buffer.device() != values.device()) {
    buffer.set_data(copy_of_buffer(values));
  } else if (
      !packed::restore(buffer, values) &&
      !as_plain_type(buffer).equal(as_plain_type(values))) {
    // This alias has its own version, so a pending backward pass stays valid.
    as_plain_type(buffer.variable_data()).copy_(as_plain_type(values));
  }
}

} // namespace

Snapshot::Snapshot(ModelRef model, const std::vector<Member>& members)
    : quantizers_(members) {
  for (const Member& member : members) {
    if (member.quantizer->state().mode == Mode::kCalibrating) {
      fail(
          "the model is being calibrated, and rounds nothing yet; measure it "
          "after quantize, not in its loop");
    }
  }
  record_generator(at::kCPU);
  if (const torch::nn::Module* root = ModelAccess::module(model)) {
    record(*root);
  }
}

Snapshot::~Snapshot() {
  for (RandomStream& stream : streams_) {
    stream.at_mark = stream.at_start;
  }
  for (auto& [parameter, gradient] : gradients_) {
    parameter.mutable_grad() = gradient;
  }
  gradients_.clear();
  try {
    rewind();
  } catch (const std::exception& error) {
    warn(formatted("could not put the model back: {}", error.what()));
  }
}

void Snapshot::record(const torch::nn::Module& module) {
  // Only a flag that a run has changed is ever written.
  training_flags_.emplace_back(
      const_cast<torch::nn::Module*>(&module), module.is_training());
  for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) {
    if (buffer.layout() == at::kStrided && !buffer.is_meta()) {
      packed::join_if_packed(buffer);
      buffers_.push_back({buffer, copy_of_buffer(buffer)});
      record_generator(buffer.device());
    }
  }
  for (const at::Tensor& parameter : module.parameters(/*recurse=*/false)) {
    if (parameter.requires_grad() && parameter.is_leaf()) {
      gradients_.push_back({parameter, parameter.grad()});
    }
    if (!parameter.is_meta()) {
      record_generator(parameter.device());
    }
  }
  for (const auto& child : module.children()) {
    if (child) {
      children_.push_back(child);
      record(*child);
    }
  }
}

void Snapshot::record_generator(c10::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  if (std::ranges::find(streams_, generator, &RandomStream::generator) ==
      streams_.end()) {
    const at::Tensor state = random_state(generator);
    streams_.push_back({generator, state, state});
  }
}

void Snapshot::rewind() {
  for (RandomStream& stream : streams_) {
    const std::lock_guard lock(stream.generator.mutex());
    stream.generator.set_state(stream.at_mark);
  }
  for (const auto& [module, is_training] : training_flags_) {
    if (module->is_training() != is_training) {
      module->train(is_training);
    }
  }
  // A backward pass in a run would add to the user's gradients in place.
  for (Gradient& entry : gradients_) {
    entry.parameter.mutable_grad() = at::Tensor();
  }
  for (const auto& [tensor, values] : buffers_) {
    put_back(tensor, values);
  }
}

void Snapshot::mark_random_stream() {
  for (RandomStream& stream : streams_) {
    stream.at_mark = random_state(stream.generator);
  }
}

} // namespace attnquant::detail
