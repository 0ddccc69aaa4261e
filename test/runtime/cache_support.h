// What the tests of KvCache share.
#pragma once

#include "support.h"

namespace attnquant::test {

/// The quantizers of one attention site.
struct Site : torch::nn::Module {
  Site() = default;
  /// `setting` is a preset, or a `cfg` for k and v. It calibrates on `sample`.
  Site(
      const std::string& setting,
      const Tensor& sample_k,
      const Tensor& sample_v) {
    const Recipe recipe =
        setting.starts_with('{')
            ? Recipe::parse(
                  "quant_cfg: [{regex: '[kv]_bmm', cfg: " + setting + "}]")
            : Recipe::preset(setting);
    quantize(*this, recipe, [&] {
      q(sample_k);
      k(sample_k);
      v(sample_v);
    });
  }

  KvCache cache(const KvCacheOptions& options = {}) const {
    return {k, v, options};
  }

  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer"};
  TensorQuantizer v{*this, "v_bmm_quantizer"};
};

/// SDPA, where q may have a multiple of the other two's heads.
inline Tensor grouped_sdpa(
    const Tensor& q,
    const Tensor& k,
    const Tensor& v,
    const std::optional<Tensor>& mask = {},
    bool is_causal = false,
    std::optional<double> scale = {}) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 5
  const auto repeated = [&](const Tensor& x) {
    return x.repeat_interleave(q.size(-3) / x.size(-3), -3);
  };
  // There, a query that sees nothing gives NaN.
  return at::scaled_dot_product_attention(
             q, repeated(k), repeated(v), mask, 0, is_causal, scale)
      .nan_to_num();
#else
  return at::scaled_dot_product_attention(
      q, k, v, mask, 0, is_causal, scale, /*enable_gqa=*/true);
#endif
}

/// Every preset, and a `cfg` for each thing that no preset does.
inline std::vector<std::string> storable_settings() {
  std::vector<std::string> all = Recipe::preset_names();
  const std::string half = "type: dynamic, scale_bits: e5m10";
  const std::string mx =
      "block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}}";
  const std::string unpaired = "rotate: {enable: true, unpaired: true}}";
  const std::string token = "block_sizes: {-1: null}, type: dynamic}";
  all.insert(
      all.end(),
      {"{axis: 1}",
       "{num_bits: 5, axis: [1, 3], bias: {-2: null, -4: null}}",
       "{num_bits: 7, axis: -1, qscheme: affine, unsigned: true}",
       "{num_bits: 2, block_sizes: {-1: 32, signed_scale: true, " + half +
           "}, keep_last: 3}",
       "{num_bits: 3, block_sizes: {-1: 24, " + half +
           "}, keep_first: 2, rotate: {enable: true, mode: rotate_back}}",
       "{num_bits: 3, qscheme: affine, block_sizes: {-1: 16, " + half + "}}",
       "{num_bits: 4, qscheme: symmetric, unsigned: true, " + token,
       "{qscheme: affine, unsigned: true, " + token,
       "{num_bits: 4, levels: gaussian, block_sizes: {-1: 24, type: dynamic}}",
       "{num_bits: 3, keep_last: 5, keep_bits: 5, qscheme: affine, " + token,
       "{num_bits: e5m2, " + token,
       "{num_bits: e2m1, axis: 1, keep_first: 1, keep_last: 2, " + unpaired,
       "{num_bits: e3m2, " + mx,
       "{num_bits: e4m3, " + mx,
       "{num_bits: 6, " + mx});
  return all;
}

/// With an offset and a size of its own in each channel, as real keys have.
inline Tensor like_keys(
    at::IntArrayRef sizes, at::ScalarType dtype = at::kFloat) {
  const int64_t channels = sizes.back();
  return (torch::randn(sizes) * (0.5 + torch::rand(channels)) +
          torch::randn(channels))
      .to(dtype);
}

/// In steps of these sizes, and then of one token.
inline void append_in_steps(
    KvCache& cache,
    const Tensor& k,
    const Tensor& v,
    const std::vector<int64_t>& steps,
    const Tensor& is_real = {}) {
  for (int64_t t = 0, i = 0; t < k.size(2); ++i) {
    const int64_t end = t + (i < std::ssize(steps) ? steps[i] : 1);
    std::optional<TokenMask> mask;
    if (is_real.defined()) {
      mask.emplace(is_real.slice(1, t, end));
    }
    cache.append(k.slice(2, t, end), v.slice(2, t, end));
    t = end;
  }
}

/// What `attend` must give, from the definition, in float64 on the CPU.
inline Tensor expected_attention(
    const Tensor& query,
    const Tensor& keys,
    const Tensor& values,
    const AttendOptions& options = {}) {
  const Tensor q = query.cpu().to(at::kDouble);
  const auto repeated = [&](const Tensor& t) {
    return t.cpu().to(at::kDouble).repeat_interleave(q.size(1) / t.size(1), 1);
  };
  Tensor scores = q.matmul(repeated(keys).mT()) *
                  options.scale.value_or(1 / std::sqrt(q.size(3)));
  if (options.mask.defined()) {
    const Tensor mask = options.mask.cpu();
    scores = scores + (mask.dtype() == at::kBool ? mask.to(at::kDouble).log()
                                                 : mask.to(at::kDouble));
  }
  if (options.is_causal) {
    scores = scores + torch::ones({q.size(2), keys.size(2)})
                          .tril(keys.size(2) - q.size(2))
                          .log();
  }
  return scores.softmax(-1)
      .masked_fill(scores.isneginf().all(-1, true), 0)
      .matmul(repeated(values));
}

inline double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() != expected.sizes()) {
    return INFINITY;
  }
  const Tensor exact = expected.cpu().to(at::kDouble);
  return ((actual.cpu().to(at::kDouble) - exact).norm() / exact.norm())
      .item<double>();
}

inline double attention_error(
    const KvCache& cache, const Tensor& q, const AttendOptions& options = {}) {
  const Tensor y = cache.attend(q, options);
  return y.dtype() != q.dtype()
             ? INFINITY
             : relative_error(
                   y,
                   expected_attention(
                       q, cache.keys(), cache.values(), options));
}

class CacheTest : public Test {
  const torch::NoGradGuard no_gradient_;
};

} // namespace attnquant::test
