#include <attnquant/codes.h>

#include "error.h"
#include "quant/fake_quant.h"
#include "quant/layout.h"
#include "quant/packing.h"
#include "quant/reference.h"
#include "quantizer.h"
#include "recipe/config_traits.h"

namespace attnquant {
namespace detail {
namespace {

/// As float32. A table of one-byte values may come as plain bytes.
at::Tensor given_or_static(
    const at::Tensor& given,
    at::ScalarType type,
    const at::Tensor& own,
    const char* name) {
  if (!given.defined()) {
    if (!own.defined()) {
      fail("it is dynamic, so decode needs the '{}' that encode gave", name);
    }
    return own;
  }
  if (given.scalar_type() != type &&
      (given.element_size() != 1 || c10::elementSize(type) != 1)) {
    fail(
        "'{}' must be {}, but is {}",
        name,
        c10::toString(type),
        c10::toString(given.scalar_type()));
  }
  return given.view(type).to(at::kFloat);
}

/// One call of `encode` or `decode`, on [..., token, channel].
class Codec {
 public:
  Codec(const State& state, int64_t head_axes)
      : cfg_(state.setting.cfg),
        parameters_(state.parameters),
        grid_(parameters_.grid),
        packing_(cfg_),
        head_axes_(head_axes) {
    if (cfg_.bias && cfg_.bias->dynamic) {
      fail("codes cannot carry a dynamic bias; use a static one");
    }
    if (keeps_tokens(cfg_)) {
      fail(
          "exact tokens have no codes; remove keep_first and keep_last, and "
          "leave those tokens out of what you encode");
    }
    if (grid_.scale_format == ScaleFormat::kE4M3 && !cfg_.dynamic &&
        !cfg_.blocks->dynamic) {
      fail("codes with e4m3 block scales need 'type: dynamic' in block_sizes");
    }
  }

  Encoded encode(const at::Tensor& input) const {
    const at::Tensor wide = input.to(working_type(cfg_, input.scalar_type()));
    const at::Tensor x =
        shift(cfg_.rotate ? rotate(wide, *cfg_.rotate) : wide, -1);
    check_sign(x, cfg_);
    const Groups groups = Groups::of_scales(cfg_, x.sizes());
    Encoded encoded{
        .scale_divides = grid_.rounding == kernels::Rounding::kInteger &&
                         grid_.scale_format == ScaleFormat::kFloat32,
        .dtype = input.scalar_type()};
    Scales scales;
    if (grid_.scale_format == ScaleFormat::kE4M3) {
      encoded.tensor_scale =
          tensor_scale(cfg_.dynamic ? absmax(x, Groups(x.sizes())) : amax(), x);
      encoded.scale =
          reference::block_scale(grid_, absmax(x, groups), encoded.tensor_scale)
              .to(scale_type());
      scales = scales_of(encoded, x);
      scales.to_grid = scales.from_grid;
    } else {
      scales = scales_for(x, cfg_, parameters_);
      store(scales, groups, x, encoded);
    }
    encoded.codes = packing_.pack(reference::to_grid(x, groups, grid_, scales));
    return encoded;
  }

  at::Tensor decode(const Encoded& encoded) const {
    if (const at::ScalarType type = encoded.codes.scalar_type();
        type != packing_.type() && type != at::kByte) {
      fail(
          "the codes must be {} or Byte, but are {}",
          c10::toString(packing_.type()),
          c10::toString(type));
    }
    const at::Tensor points = packing_.unpack(encoded.codes);
    if (points.numel() == 0) {
      return points.to(encoded.dtype);
    }
    const Groups groups = Groups::of_scales(cfg_, points.sizes());
    const Scales scales = scales_of(encoded, points);
    for (const at::Tensor& table : {scales.from_grid, scales.zero_point}) {
      if (table.defined()) {
        groups.check(table, "scale or zero point");
      }
    }
    const at::Tensor y = shift(
        reference::from_grid(points, groups, grid_, scales)
            .to(working_type(cfg_, encoded.dtype)),
        +1);
    return cfg_.rotate && cfg_.rotate->rotate_back
               ? rotate(y, *cfg_.rotate).to(encoded.dtype)
               : y;
  }

 private:
  static at::Tensor absmax(const at::Tensor& x, const Groups& groups) {
    return reference::absmax(x, groups, /*skip_nan=*/true);
  }

  const at::Tensor& amax() const {
    return parameters_.statistics.amax;
  }

  at::Tensor tensor_scale(const at::Tensor& amax, const at::Tensor& x) const {
    return reference::tensor_scale(
        grid_, reference::beside(x, amax).reshape({}));
  }

  at::Tensor shift(const at::Tensor& x, float sign) const {
    if (!cfg_.bias) {
      return x;
    }
    const Groups groups = Groups::of_bias(*cfg_.bias, x.sizes(), head_axes_);
    groups.check(parameters_.statistics.bias, "bias");
    return reference::shift(x, groups, parameters_.statistics.bias, sign);
  }

  void store(
      const Scales& scales,
      const Groups& groups,
      const at::Tensor& x,
      Encoded& encoded) const {
    // Copies, since the caller may write to them.
    const auto copy = [&](const at::Tensor& table, at::ScalarType type) {
      return table.reshape(groups.shape)
          .to(x.device(), type, /*non_blocking=*/false, /*copy=*/true);
    };
    encoded.scale = copy(invert_if_mxint(scales.from_grid), scale_type());
    if (cfg_.qscheme) {
      encoded.zero_point = copy(scales.zero_point, packing_.type());
    }
  }

  at::ScalarType scale_type() const {
    // In the order of ScaleFormat.
    constexpr at::ScalarType kTypes[] = {
        at::kFloat, at::kFloat8_e4m3fn, at::kFloat8_e8m0fnu, at::kHalf};
    return kTypes[static_cast<int>(grid_.scale_format)];
  }

  /// Integers are divided by their scale, while MX stores a factor. A power of
  /// two has an exact inverse.
  at::Tensor invert_if_mxint(const at::Tensor& scale) const {
    const bool is_mxint = grid_.scale_format == ScaleFormat::kE8M0 &&
                          grid_.rounding == kernels::Rounding::kInteger;
    return is_mxint ? scale.reciprocal() : scale;
  }

  /// Leaves out `to_grid`.
  Scales scales_of(const Encoded& encoded, const at::Tensor& x) const {
    const Scales& own = parameters_.scales;
    Scales scales;
    scales.from_grid = invert_if_mxint(
        given_or_static(encoded.scale, scale_type(), own.from_grid, "scale"));
    if (cfg_.qscheme) {
      scales.zero_point = given_or_static(
          encoded.zero_point, packing_.type(), own.zero_point, "zero_point");
    }
    if (grid_.scale_format == ScaleFormat::kE4M3) {
      const at::Tensor outer = given_or_static(
          encoded.tensor_scale,
          at::kFloat,
          cfg_.dynamic ? at::Tensor() : tensor_scale(amax(), x),
          "tensor_scale");
      scales.from_grid = reference::two_level_step(scales.from_grid, outer);
    }
    return scales;
  }

  const Config& cfg_;
  const Parameters& parameters_;
  const kernels::Grid& grid_;
  const Packing packing_;
  const int64_t head_axes_;
};

/// Applies `permute` to the tensors that have the rank of the codes.
template <typename Permute>
Encoded reordered(Encoded encoded, const Permute& permute) {
  const int64_t rank = encoded.codes.dim();
  for (at::Tensor* t : {&encoded.codes, &encoded.scale, &encoded.zero_point}) {
    if (t->defined() && t->dim() == rank) {
      *t = permute(*t);
    }
  }
  return encoded;
}

Layout layout_of_codes(
    const Quantizer& quantizer, std::string_view letters, const at::Tensor& x) {
  if (x.dim() == 0) {
    fail("codes need a tensor with at least one axis");
  }
  Layout layout(quantizer.site().layout(letters, x.dim()), x.sizes());
  if (!layout.only_permutes()) {
    fail("for codes, the layout \"{}\" needs exactly one t and one d", letters);
  }
  return layout;
}

} // namespace
} // namespace detail

Encoded encode(
    const TensorQuantizer& quantizer,
    const at::Tensor& x,
    std::string_view layout) {
  using namespace detail;
  const Quantizer& impl = Quantizer::of(quantizer);
  return at_place(impl.path(), [&] {
    const State& state = impl.frozen_state();
    if (!x.defined() || !x.is_floating_point() || x.numel() == 0) {
      fail("encode needs a float tensor that is not empty");
    }
    const Layout axes = layout_of_codes(impl, layout, x);
    return reordered(
        Codec(state, axes.head_axes()).encode(axes.to_canonical(x.detach())),
        [&](const at::Tensor& t) { return axes.to_caller(t); });
  });
}

at::Tensor decode(
    const TensorQuantizer& quantizer,
    const Encoded& encoded,
    std::string_view layout) {
  using namespace detail;
  const Quantizer& impl = Quantizer::of(quantizer);
  return at_place(impl.path(), [&] {
    const State& state = impl.frozen_state();
    if (!encoded.codes.defined() || encoded.codes.element_size() != 1 ||
        !at::isFloatingType(encoded.dtype)) {
      fail("decode needs codes of one byte each, and a float dtype");
    }
    const Layout axes = layout_of_codes(impl, layout, encoded.codes);
    const Encoded canonical = reordered(
        encoded, [&](const at::Tensor& t) { return axes.to_canonical(t); });
    return axes.to_caller(Codec(state, axes.head_axes()).decode(canonical));
  });
}

} // namespace attnquant
