#include "quant/fake_quant.h"

#include "scheme/exact_tokens.h"

namespace attnquant::detail {
namespace {

using Context = torch::autograd::AutogradContext;
using Tensors = torch::autograd::variable_list;

/// The transform is linear and symmetric, so it is its own gradient.
struct Rotate : torch::autograd::Function<Rotate> {
  static at::Tensor forward(
      Context* context, const at::Tensor& x, int64_t block_size) {
    context->saved_data["block_size"] = block_size;
    return hadamard(x, {.block_size = block_size});
  }

  static Tensors backward(Context* context, Tensors gradients) {
    const int64_t block_size = context->saved_data["block_size"].toInt();
    return {rotate(gradients[0], {.block_size = block_size}), at::Tensor()};
  }
};

int64_t rotation_size(const at::Tensor& x, const Rotation& rotation) {
  return Groups::of_rotation(rotation, x.sizes()).extents.back();
}

/// Between the rotations, the gradient passes where nothing was clipped.
struct StraightThrough : torch::autograd::Function<StraightThrough> {
  static at::Tensor forward(
      Context* context,
      const at::Tensor& x,
      int64_t head_axes,
      const Codec* codec) {
    const Config& cfg = codec->cfg();
    at::Tensor unclipped;
    at::Tensor y = codec->round(
        x, head_axes, {}, cfg.pass_through_bwd ? nullptr : &unclipped);
    context->save_for_backward({unclipped});
    context->saved_data["rotation"] =
        cfg.rotate ? rotation_size(x, *cfg.rotate) : 0;
    context->saved_data["rotates_back"] = codec->scheme().rotates_back;
    context->saved_data["type"] = Codec::working_type(cfg, x.scalar_type());
    return y;
  }

  static Tensors backward(Context* context, Tensors gradients) {
    const at::Tensor unclipped = context->get_saved_variables()[0];
    const int64_t size = context->saved_data["rotation"].toInt();
    at::Tensor g = gradients[0].to(context->saved_data["type"].toScalarType());
    if (context->saved_data["rotates_back"].toBool()) {
      g = rotate(g, {.block_size = size});
    }
    if (unclipped.defined()) {
      g = g.masked_fill(~unclipped, 0);
    }
    if (size > 0) {
      g = rotate(g, {.block_size = size});
    }
    return {g.to(gradients[0].scalar_type()), at::Tensor(), at::Tensor()};
  }
};

at::Tensor kept(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& offered = {}) {
  const Codec* own = codec.for_exact_tokens();
  return own ? round_all_tokens(x, head_axes, *own, offered)
             : unrounded(x, codec.cfg());
}

at::Tensor keep_both_ends(
    const at::Tensor& x, int64_t head_axes, const Codec& codec) {
  const TokenRange rounded = rounded_tokens(codec.cfg(), x.sizes());
  const int64_t end = rounded.first + rounded.count;
  at::Tensor y = at::empty_like(x);
  const auto fill = [&](const TokenRange& range, auto process) {
    if (range.count > 0) {
      const at::Tensor part = range.of(y);
      const at::Tensor result = process(range.of(x), head_axes, codec, part);
      if (!result.is_same(part)) {
        part.copy_(result);
      }
    }
  };
  fill({0, rounded.first}, kept);
  fill({end, token_count(x.sizes()) - end}, kept);
  fill(rounded, round_all_tokens);
  return y;
}

at::Tensor keep_real_ends(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& is_real) {
  const Config& cfg = codec.cfg();
  if (spans_tokens(cfg, x.dim(), head_axes)) {
    const at::Tensor order = order_around_padding(cfg, is_real);
    return keep_both_ends(x.take_along_dim(order, kTokenAxis), head_axes, codec)
        .take_along_dim(order.argsort(kTokenAxis), kTokenAxis);
  }
  // As in a cache, all padding is rounded, however few tokens are real.
  const at::Tensor ordinals = real_ordinals(is_real);
  const at::Tensor is_exact =
      is_real & ((ordinals <= cfg.keep_first) |
                 (ordinals > ordinals.slice(kTokenAxis, -1) - cfg.keep_last));
  return at::where(
      is_exact,
      kept(x, head_axes, codec),
      round_all_tokens(x.masked_fill(is_exact, 0), head_axes, codec));
}

} // namespace

at::Tensor fake_quantize(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& is_real) {
  if (!codec.scheme().keeps_tokens) {
    return round_all_tokens(x, head_axes, codec);
  }
  return is_real.defined() ? at::empty_like(x).copy_(
                                 keep_real_ends(x, head_axes, codec, is_real))
                           : keep_both_ends(x, head_axes, codec);
}

at::Tensor round_all_tokens(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& offered) {
  return needs_gradient(x) ? StraightThrough::apply(x, head_axes, &codec)
                           : codec.round(x, head_axes, offered);
}

at::Tensor rotate(const at::Tensor& x, const Rotation& rotation) {
  return needs_gradient(x) ? Rotate::apply(x, rotation_size(x, rotation))
                           : hadamard(x, rotation);
}

at::Tensor unrounded(const at::Tensor& x, const Config& cfg) {
  return cfg.rotate && !cfg.rotate->rotate_back ? rotate(x, *cfg.rotate) : x;
}

} // namespace attnquant::detail
