#include "backend/aten/arithmetic.h"

#include <cmath>

namespace attnquant::detail {

const Backend& Backend::aten() {
  static const Backend backend;
  return backend;
}

at::Tensor Backend::make_output(
    const at::Tensor& /*x*/, const at::Tensor& /*offered*/) const {
  return {};
}

void Backend::hadamard(
    const at::Tensor& x, const Groups& groups, at::Tensor& out) const {
  const int64_t size = groups.extents.back();
  at::Tensor y = x.to(at::kFloat);
  for (int64_t stride = 1; stride < size; stride *= 2) {
    const std::vector<at::Tensor> half = y.reshape({-1, 2, stride}).unbind(1);
    y = at::stack({half[0] + half[1], half[0] - half[1]}, 1);
  }
  out = narrowed(
      y.reshape(x.sizes()) * static_cast<float>(1 / std::sqrt(size)),
      x.scalar_type());
}

void Backend::shift(
    const at::Tensor& x,
    const Groups& groups,
    const at::Tensor& table,
    float sign,
    at::Tensor& out) const {
  out = narrowed(
      x.to(at::kFloat) + groups.spread(beside(x, table)) * sign,
      x.scalar_type());
}

at::Tensor Backend::absmax(
    const at::Tensor& x,
    const Groups& groups,
    bool skip_nan,
    const at::Tensor& running) const {
  at::Tensor magnitude = x.abs();
  if (skip_nan) {
    magnitude.masked_fill_(x.isnan(), 0);
  }
  const at::Tensor amax = groups.reduce(magnitude, at::amax, 0).to(at::kFloat);
  return running.defined()
             ? amax.maximum(beside(x, running).reshape(groups.shape))
             : amax;
}

Scales Backend::make_scales(
    const Grid& grid,
    const at::Tensor& amax,
    const at::Tensor& tensor_scale) const {
  return scales_for_range(grid, amax, tensor_scale);
}

void Backend::quantize(
    const at::Tensor& x,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales,
    at::Tensor& out) const {
  out = narrowed(
      from_grid(to_grid(x, groups, grid, scales), groups, grid, scales),
      x.scalar_type());
}

} // namespace attnquant::detail
