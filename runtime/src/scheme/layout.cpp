#include "scheme/layout.h"

#include "base/error.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

constexpr std::string_view kRoles = "bhtd";
constexpr std::string_view kEllipsis = "...";

/// Of layouts for several ranks, as in "bdt|bthd", the one for this rank.
std::string_view choose(std::string_view letters, int64_t rank) {
  for (std::string_view rest = letters;;) {
    const size_t bar = rest.find('|');
    if (std::ssize(rest.substr(0, bar)) == rank ||
        letters == rest.substr(0, bar)) {
      return rest.substr(0, bar);
    }
    if (bar == std::string_view::npos) {
      fail("the layout \"{}\" does not fit a tensor of rank {}", letters, rank);
    }
    rest.remove_prefix(bar + 1);
  }
}

/// One letter for each axis.
std::string expand(std::string_view letters, int64_t rank) {
  std::string roles(letters);
  const size_t ellipsis = roles.find(kEllipsis);
  if (ellipsis != std::string::npos) {
    roles.erase(ellipsis, kEllipsis.size());
  }
  if (roles.find_first_not_of(kRoles) != std::string::npos) {
    fail("the layout \"{}\" may hold only b, h, t, d and one \"...\"", letters);
  }
  const int64_t unnamed = rank - std::ssize(roles);
  if (unnamed < 0 || (unnamed > 0 && ellipsis == std::string::npos)) {
    fail("the layout \"{}\" does not fit a tensor of rank {}", letters, rank);
  }
  if (unnamed > 0) {
    // As without a layout, [batch, head] is the usual meaning of two axes.
    const bool ends_in_head =
        unnamed >= 2 && roles.find('h') == std::string::npos;
    roles.insert(ellipsis, unnamed, 'b');
    if (ends_in_head) {
      roles[ellipsis + unnamed - 1] = 'h';
    }
  }
  return roles;
}

} // namespace

Layout::Layout(std::string_view letters, at::IntArrayRef sizes) {
  const int64_t rank = std::ssize(sizes);
  if (letters.empty()) {
    head_axes_ = rank >= 4 ? 1 : 0;
    return;
  }
  const std::string roles = expand(choose(letters, rank), rank);
  head_axes_ = std::ranges::count(roles, 'h');
  for (const char role : kRoles) {
    const bool merges = role == 't' || role == 'd';
    if (merges) {
      canonical_sizes_.push_back(1);
    }
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (roles[axis] != role) {
        continue;
      }
      order_.push_back(axis);
      sorted_sizes_.push_back(sizes[axis]);
      if (merges) {
        canonical_sizes_.back() *= sizes[axis];
      } else {
        canonical_sizes_.push_back(sizes[axis]);
      }
    }
  }
  if (std::ranges::is_sorted(order_)) {
    order_.clear();
  }
  if (sorted_sizes_ == canonical_sizes_) {
    sorted_sizes_.clear();
    canonical_sizes_.clear();
  }
}

at::Tensor Layout::to_canonical(const at::Tensor& x) const {
  at::Tensor sorted = order_.empty() ? x : x.permute(order_);
  if (!canonical_sizes_.empty()) {
    sorted = sorted.reshape(canonical_sizes_);
  }
  return sorted;
}

at::Tensor Layout::empty(
    at::IntArrayRef canonical_sizes, at::TensorOptions options) const {
  at::DimVector sizes(canonical_sizes);
  for (size_t i = 0; i < order_.size(); ++i) {
    sizes[order_[i]] = canonical_sizes[i];
  }
  return to_canonical(at::empty(sizes, options));
}

at::Tensor Layout::to_caller(const at::Tensor& y) const {
  at::Tensor sorted = canonical_sizes_.empty() ? y : y.reshape(sorted_sizes_);
  if (order_.empty()) {
    return sorted;
  }
  at::DimVector inverse(order_.size());
  for (int64_t i = 0; i < std::ssize(order_); ++i) {
    inverse[order_[i]] = i;
  }
  return sorted.permute(inverse);
}

} // namespace attnquant::detail
