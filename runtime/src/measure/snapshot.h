// Running a model several times from the same start, and leaving no trace.
#pragma once

#include "model/collection.h"
#include "model/transaction.h"

#include <vector>

namespace attnquant::detail {

/// At its end, puts back the quantizers, buffers, gradients, training flags and
/// random generators. A Collector has only the first and the last of these.
class Snapshot {
 public:
  /// Fails inside a calibration loop.
  Snapshot(ModelRef model, const std::vector<Member>& members);
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// Before a run. Leaves the quantizers to the caller.
  void rewind();
  /// From now on, `rewind` goes back to this point of the random stream.
  void mark_random_stream();

 private:
  struct Buffer {
    at::Tensor tensor;
    at::Tensor values;
  };
  struct Gradient {
    at::Tensor parameter;
    at::Tensor gradient;
  };
  struct RandomStream {
    at::Generator generator;
    at::Tensor at_start;
    at::Tensor at_mark;
  };

  void record(const torch::nn::Module& module);
  void record_generator(c10::Device device);

  Transaction quantizers_;
  /// Parents come before their children.
  std::vector<std::pair<torch::nn::Module*, bool>> training_flags_;
  /// A run may replace a child.
  std::vector<std::shared_ptr<torch::nn::Module>> children_;
  std::vector<Buffer> buffers_;
  std::vector<Gradient> gradients_;
  std::vector<RandomStream> streams_;
};

} // namespace attnquant::detail
