// Listening to the calls of a model's quantizers.
#pragma once

#include "model/collection.h"
#include "model/strays.h"

#include <vector>

namespace attnquant::detail {

/// What a cache knows about the new tokens that it shows its quantizer.
struct CachedTokens {
  /// Neither padding nor among the first exact ones. Undefined if that is all.
  at::Tensor counts;
  /// The tokens that the cache holds with these.
  int64_t held;
};

struct ProbedCall {
  /// The quantizer's index among the members that the probe is attached to.
  size_t member;
  const Quantizer& quantizer;
  /// Both are [..., token, channel], floats and not empty. They may require a
  /// gradient, and are one tensor if the quantizer is off.
  const at::Tensor& input;
  const at::Tensor& output;
  int64_t head_axes;
  Caller caller;
  /// For an int32 bias, whose scale is not in its state: what did not fit.
  const at::Tensor& clipped;
  /// Null unless the tokens go to a cache.
  const CachedTokens* cached = nullptr;
};

class Probe {
 public:
  virtual ~Probe() = default;

  /// Follows each call, on the caller's thread, whether the quantizer is on or
  /// off. Several threads may be here at once.
  virtual void note(const ProbedCall& call) = 0;
};

/// While it lives, `members` tell `probe` of their calls. Neither end of its
/// life may fall while another thread is in the model.
class AttachedProbe {
 public:
  /// Fails if a member has a probe already.
  AttachedProbe(const std::vector<Member>& members, Probe& probe);
  ~AttachedProbe();
  AttachedProbe(const AttachedProbe&) = delete;
  AttachedProbe& operator=(const AttachedProbe&) = delete;

  /// Gives a warning for each quantizer that changed a tensor meanwhile, and is
  /// no member.
  void warn_of_strays() const;

 private:
  std::vector<std::shared_ptr<Quantizer>> quantizers_;
  /// Quantizers look for a probe only while something watches.
  StrayWatch watch_;
};

} // namespace attnquant::detail
