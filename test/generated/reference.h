// The arithmetic that both oracles use.
#pragma once

#include <torch/torch.h>

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace oracle {

using at::Tensor;

// The oracle's own tensors are [b, w, h, r, token, channel].
constexpr std::string_view kLetters = "bwhrijde";
constexpr std::array<std::string_view, 3> kInputAxes = {
    "bwhrid", "bwh1jd", "bwh1je"};
constexpr std::string_view kOutputAxes = "bwhrie";
constexpr std::string_view kRoles = "qkv";
constexpr int64_t kToken = -2, kChannel = -1;

using Inputs = std::array<Tensor, 3>;

inline void require(bool condition, const std::string& failure) {
  if (!condition) {
    throw std::runtime_error(failure);
  }
}

inline bool is_close(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && at::allclose(a, b, 1e-4, 1e-4);
}

/// A copy of `x`, whose axes are `axes`, in the layout that a class uses.
inline Tensor lay_out(
    const Tensor& x, std::string_view axes, std::string_view layout) {
  std::vector<int64_t> from, to, sizes = {1};
  for (char letter : layout) {
    if (letter == ' ') {
      sizes.push_back(1);
      continue;
    }
    to.push_back(std::ssize(from));
    from.push_back(static_cast<int64_t>(axes.find(letter)));
    sizes.back() *= x.size(from.back());
  }
  return x.movedim(from, to).clone(at::MemoryFormat::Contiguous).view(sizes);
}

/// Three bits, with one scale along `axes`. Written without the runtime.
inline Tensor round_along(const Tensor& x, at::IntArrayRef axes) {
  const Tensor scale = 3 / x.abs().amax(axes, /*keepdim=*/true);
  return (x * scale).round() / scale;
}

} // namespace oracle
