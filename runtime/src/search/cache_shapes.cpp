#include "search/cache_shapes.h"

#include "quant/exact_tokens.h"

namespace attnquant::detail {

void CacheShapes::note(const ProbedCall& call) {
  const at::Tensor x = at::atleast_2d(call.input);
  const std::lock_guard lock(mutex_);
  Shape& shape = shapes_[call.member];
  const bool grows =
      shape.grows ||
      (shape.values > 0 && token_count(shape.sizes) != x.size(kTokenAxis));
  if (x.numel() > shape.values) {
    shape = {
        x.numel(), at::DimVector(x.sizes()), x.scalar_type(), call.head_axes};
  }
  shape.grows = grows;
}

Footprint CacheShapes::footprint_of(
    size_t member, const Setting& setting) const {
  const Shape& shape = shapes_[member];
  return footprint(
      setting, shape.sizes, shape.dtype, shape.head_axes, context_);
}

} // namespace attnquant::detail
