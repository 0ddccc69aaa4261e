// The codes behind fake quantization, for a KV cache that is kept as bytes.
//
//   cache = torch::cat({cache, attnquant::encode(quantizer, k).codes}, -2);
//   auto keys = attnquant::decode(quantizer, {.codes = cache});
#pragma once

#include <attnquant/api.h>
#include <attnquant/tensor_quantizer.h>

#include <string_view>

namespace attnquant {

struct Encoded {
  /// int8, uint8, float8_e4m3fn or float8_e5m2, in the shape of the input.
  /// Codes of up to 4 bits are packed into uint8, two channels to a byte, with
  /// the even one in the low half. `decode` also takes a view as plain bytes.
  at::Tensor codes = {};

  /// These two have the rank of `codes`, and an entry for each group of values.
  /// Per-token and per-block scales grow along the token axis, as the codes do.
  /// Static ones may be left out for `decode`.
  ///
  /// float32, or the type that `scale_bits` names: float16, float8_e4m3fn
  /// (NVFP4) or float8_e8m0fnu (MX), which is uint8 before LibTorch 2.7.
  at::Tensor scale = {};
  /// Only with a `qscheme`. It has the type of an unpacked code.
  at::Tensor zero_point = {};
  /// Only for NVFP4, where it multiplies `scale`. May be left out if static.
  at::Tensor tensor_scale = {};

  /// A value is `(code - zero_point) * scale`. ModelOpt's integer formats
  /// compute `code / scale` instead, and `encode` then sets this.
  bool scale_divides = false;
  /// The type of the values.
  at::ScalarType dtype = at::kFloat;
};

/// The codes of `quantizer(x, layout)`. The quantizer must be enabled and not
/// observing. A layout must have exactly one t and one d.
ATTNQUANT_API Encoded encode(
    const TensorQuantizer& quantizer,
    const at::Tensor& x,
    std::string_view layout = {});

/// Exactly the values that the quantizer gives for the encoded tensors.
ATTNQUANT_API at::Tensor decode(
    const TensorQuantizer& quantizer,
    const Encoded& encoded,
    std::string_view layout = {});

} // namespace attnquant
