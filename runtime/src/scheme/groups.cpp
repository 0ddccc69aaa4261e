#include "scheme/groups.h"

#include "base/error.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant::detail {
namespace {

/// Longer than any block, so that only a whole axis makes one group.
constexpr int64_t kEndless = int64_t{1} << 40;

Reach reach_of(const Groups& groups) {
  const int64_t tokens = groups.extents.end()[kTokenAxis];
  return {
      tokens == kEndless ? kWholeAxis : tokens,
      groups.shape.front() > 1,
      groups.extents.back() == 1,
      groups.are_rows()};
}

} // namespace

Reach Reach::of_scales(const Config& cfg, int64_t rank) {
  return reach_of(Groups::of_scales(cfg, at::DimVector(rank, kEndless)));
}

Reach Reach::of_bias(const Bias& bias, int64_t rank, int64_t head_axes) {
  return reach_of(
      Groups::of_bias(bias, at::DimVector(rank, kEndless), head_axes));
}

bool spans_tokens(const Config& cfg, int64_t rank, int64_t head_axes) {
  const Scheme scheme(cfg);
  return (cfg.dynamic && scheme.grid.has_two_levels()) ||
         (scheme.has_dynamic_scales &&
          Reach::of_scales(cfg, rank).tokens != 1) ||
         (cfg.bias && cfg.bias->dynamic &&
          Reach::of_bias(*cfg.bias, rank, head_axes).tokens != 1);
}

Groups::Groups(at::IntArrayRef sizes)
    : sizes(sizes), extents(sizes), shape(sizes.size(), 1) {}

Groups Groups::of_scales(const Config& cfg, at::IntArrayRef sizes) {
  Groups groups(sizes);
  if (cfg.blocks) {
    groups.separate_all();
    for (const auto& [axis, size] : cfg.blocks->sizes) {
      groups.set_extent(groups.index_of(axis), size);
    }
  } else if (!fixes_range(cfg)) {
    for (const int64_t axis : cfg.axis) {
      groups.set_extent(groups.index_of(axis), 1);
    }
  }
  return groups;
}

Groups Groups::of_bias(
    const Bias& bias, at::IntArrayRef sizes, int64_t head_axes) {
  Groups groups(sizes);
  groups.separate_all();
  const int64_t token = groups.rank() - 2;
  const int64_t first_head = token - head_axes;
  for (const int64_t axis : bias.axes) {
    // The axes are those of [batch, head, token, channel], at every rank.
    int64_t begin = axis < 0 ? axis + groups.rank() : groups.index_of(axis);
    int64_t end = begin + 1;
    if (axis == -4) {
      begin = 0;
      end = first_head;
    } else if (axis == -3 && head_axes > 0) {
      begin = first_head;
    }
    for (int64_t i = std::max<int64_t>(begin, 0); i < end; ++i) {
      groups.set_extent(i, kWholeAxis);
    }
  }
  return groups;
}

Groups Groups::of_rotation(const Rotation& rotation, at::IntArrayRef sizes) {
  Groups groups(sizes);
  groups.separate_all();
  const int64_t last = groups.index_of(-1);
  const int64_t channels = sizes[last];
  const int64_t size = rotation.block_size.value_or(channels & -channels);
  if (channels % size != 0) {
    fail("rotation blocks of {} do not divide {} channels", size, channels);
  }
  groups.set_extent(last, size);
  return groups;
}

bool Groups::are_rows() const {
  return rank() > 0 &&
         std::all_of(extents.begin(), extents.end() - 1, [](int64_t extent) {
           return extent == 1;
         });
}

void Groups::check(const at::Tensor& table, const char* what) const {
  const at::IntArrayRef actual = table.sizes();
  const auto from_end = [](at::IntArrayRef values, size_t i) {
    return i < values.size() ? values[values.size() - 1 - i] : 1;
  };
  for (size_t i = 0; i < std::max(actual.size(), shape.size()); ++i) {
    if (from_end(actual, i) != from_end(shape, i)) {
      fail(
          "its {} has the shape [{}], but this input needs [{}]. What is "
          "static cannot follow an axis that changes; use 'type: dynamic'",
          what,
          fmt::join(actual, ", "),
          fmt::join(shape, ", "));
    }
  }
}

at::Tensor Groups::reduce(
    at::Tensor x, Reduction reduction, double padding) const {
  at::DimVector whole;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (extents[axis] == 1) {
      continue;
    }
    if (shape[axis] == 1) {
      whole.push_back(axis);
      continue;
    }
    if (const int64_t missing = shape[axis] * extents[axis] - sizes[axis]) {
      at::DimVector pad(2 * (rank() - axis), 0);
      pad.back() = missing;
      x = at::constant_pad_nd(x, pad, padding);
    }
    x = reduction(
        x.unflatten(axis, {shape[axis], extents[axis]}), {axis + 1}, false);
  }
  // To ATen, no axes would mean all. The copy keeps tables apart from inputs.
  return whole.empty() ? x.clone() : reduction(x, whole, true);
}

at::Tensor Groups::spread(const at::Tensor& table) const {
  if (table.numel() == 1) {
    return table.reshape({});
  }
  at::Tensor result = table.reshape(shape);
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (extents[axis] > 1 && shape[axis] > 1) {
      at::DimVector repeated(result.sizes());
      repeated.insert(repeated.begin() + axis + 1, extents[axis]);
      result = result.unsqueeze(axis + 1)
                   .expand(repeated)
                   .flatten(axis, axis + 1)
                   .narrow(axis, 0, sizes[axis]);
    }
  }
  return result;
}

void Groups::set_extent(int64_t axis, int64_t extent) {
  const int64_t size = sizes[axis];
  if (extent == kWholeAxis || extent >= size) {
    extents[axis] = size;
    shape[axis] = 1;
  } else {
    extents[axis] = extent;
    shape[axis] = extent == 1 ? size : (size + extent - 1) / extent;
  }
}

void Groups::separate_all() {
  std::swap(extents, shape);
}

int64_t Groups::index_of(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail("axis {} is out of range for an input of {} axes", axis, rank());
  }
  return axis < 0 ? axis + rank() : axis;
}

} // namespace attnquant::detail
