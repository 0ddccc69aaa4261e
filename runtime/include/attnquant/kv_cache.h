// A KV cache that holds codes, and attention that reads them directly.
//
//   attnquant::KvCache cache(k_bmm_quantizer, v_bmm_quantizer);
//   cache.append(k, v);
//   auto y = cache.attend(q);
#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>
#include <attnquant/tensor_quantizer.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>

namespace attnquant {

struct KvCacheOptions {
  /// Keeps only this many of the latest tokens.
  std::optional<int64_t> window = {};
};

struct AttendOptions {
  /// By default 1 / sqrt(channels of q).
  std::optional<double> scale = {};
  /// Broadcasts to [batch, head of q, token of q, size()]. A boolean one is
  /// true where a token is seen; any other is added to the scores.
  at::Tensor mask = {};
  /// The tokens of q are the latest, and none sees a later one. It applies
  /// together with `mask`.
  bool is_causal = true;
};

/// Holds floats while its quantizers are off or observing, or while a gradient
/// is needed, and encodes them at their first use under a recipe. All tensors
/// are [batch, head, token, channel].
///
/// A copy is independent of its source. Threads may share the const members.
class ATTNQUANT_API KvCache {
 public:
  KvCache(
      const TensorQuantizer& k_quantizer,
      const TensorQuantizer& v_quantizer,
      const KvCacheOptions& options = {});
  KvCache(const KvCache& other);
  KvCache(KvCache&& other) noexcept;
  KvCache& operator=(KvCache other) noexcept;
  ~KvCache();

  /// Padding comes from the thread's TokenMask, which covers either the new
  /// tokens or all. If it throws, no token was added.
  void append(
      const at::Tensor& k,
      const at::Tensor& v,
      Caller caller = Caller::current());

  /// Scaled dot-product attention over `keys()` and `values()`, without making
  /// them. `q` may have a multiple of the cached heads.
  at::Tensor attend(
      const at::Tensor& q,
      const AttendOptions& options = {},
      Caller caller = Caller::current()) const;

  /// What the quantizers would return for all the tokens so far.
  at::Tensor keys(Caller caller = Caller::current()) const;
  at::Tensor values(Caller caller = Caller::current()) const;

  /// In tokens.
  int64_t size() const;
  /// With scales, exact tokens and spare room.
  int64_t nbytes() const;

  /// Keeps these entries of the batch, in this order. They may repeat.
  void select(const at::Tensor& indices);
  /// Keeps the first `tokens`. A token that was rounded stays rounded.
  void crop(int64_t tokens);
  void clear();
  /// Allocates once for this many tokens, now or when their shape is known.
  void reserve(int64_t tokens);

 private:
  class Impl;
  Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

class CacheUsage;

/// Of the caches that use the model's quantizers.
ATTNQUANT_API CacheUsage cache_usage(ModelRef model);

/// Prints a table by quantizer.
ATTNQUANT_API std::ostream& operator<<(
    std::ostream& stream, const CacheUsage& usage);

class CacheUsage {
 public:
  /// What the live caches hold, and what they would hold as floats.
  int64_t bytes = 0;
  int64_t float_bytes = 0;
  /// Calls so far that read codes directly, and that first had to make floats.
  int64_t fused_calls = 0;
  int64_t decoded_calls = 0;

 private:
  friend CacheUsage cache_usage(ModelRef model);
  friend std::ostream& operator<<(
      std::ostream& stream, const CacheUsage& usage);

  std::string table_;
};

} // namespace attnquant
