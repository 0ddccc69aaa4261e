// How the environment variables reach quantizers that the program itself does
// not configure.
#pragma once

#include <memory>

namespace attnquant::detail {

class Quantizer;
struct State;

class Steward {
 public:
  virtual ~Steward() = default;

  /// The quantizer is new, and the rest of its site may not exist yet.
  virtual void adopt(const std::shared_ptr<Quantizer>& quantizer) = 0;
  /// In a new scope, it stands in for one that the steward has configured.
  virtual void adopt_scoped(const Quantizer& quantizer, bool is_first) = 0;
  /// It is about to be used for the first time, so it must be configured.
  virtual void configure(const Quantizer& quantizer) = 0;
  /// It has observed another input.
  virtual void note_observed(const State& state) = 0;
  /// The program has configured a quantizer itself, which had this state.
  virtual void release(const State& state) = 0;
};

/// Null, or set before `main` and never destroyed.
inline Steward* process_steward = nullptr;

} // namespace attnquant::detail
