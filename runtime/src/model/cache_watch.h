// Learning from a run which keys and values the model keeps.
#pragma once

#include "model/probe.h"

#include <functional>
#include <map>
#include <mutex>

namespace attnquant::detail {

class CacheWatch final : public Probe {
 public:
  explicit CacheWatch(size_t members) : histories_(members) {}

  /// Tokens of earlier runs are forgotten, but not what they showed.
  void start_run();
  void note(const ProbedCall& call) override;

  /// Whether its cache has gone on from tokens that it held.
  bool grows(size_t member);
  /// Whether any has.
  bool saw_decoding() const;
  /// The members that it listened to, with `Target::is_cached` brought up to
  /// date.
  std::vector<Member> mark(std::vector<Member> members) const;

 private:
  struct History {
    bool grows = false;
    int64_t calls = 0;
    /// By its number of tokens, fingerprints of the first input of each length.
    /// One quantizer may serve many layers, and cross-attention in between.
    std::map<int64_t, at::Tensor> inputs;
  };

  bool uses_keys_once(const Member& member) const;

  std::mutex mutex_;
  std::vector<History> histories_;
};

/// Of these k and v quantizers, those whose bits are the cache's: the cached
/// ones, or all if none is.
std::vector<size_t> cache_members(
    const std::vector<Member>& marked, const std::vector<size_t>& indices);

/// Runs `loop` in float, and returns the model's members as `mark` does.
std::vector<Member> find_caches(
    ModelRef model, const std::function<void()>& loop);

} // namespace attnquant::detail
