#include "packed/geometry.h"

#include "packed/internals.h"

#include <algorithm>

namespace attnquant::detail::packed {
namespace {

/// An offset is a number whose digits are its indices.
struct Digit {
  int64_t of(int64_t offset) const {
    return size == 1 ? 0 : offset / stride % size;
  }
  int64_t removed_from(int64_t offset) const {
    return size == 1 ? offset
                     : offset / (stride * size) * stride + offset % stride;
  }
  int64_t inserted_in(int64_t offset) const {
    return size == 1 ? offset
                     : offset / stride * stride * size + offset % stride;
  }

  int64_t stride;
  int64_t size;
};

std::pair<Digit, Digit> inner_and_outer(const Geometry& g) {
  const Digit token{g.token_stride, g.tokens};
  const Digit channel{g.channel_stride, g.channels};
  return g.tokens == 1 || token.stride < channel.stride
             ? std::pair(token, channel)
             : std::pair(channel, token);
}

} // namespace

Offsets offsets_of(
    at::IntArrayRef sizes, at::IntArrayRef strides, int64_t base) {
  Offsets offsets{base};
  for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    const int64_t inner = std::ssize(offsets);
    offsets.resize(inner * sizes[axis]);
    for (int64_t i = inner; i < std::ssize(offsets); ++i) {
      offsets[i] = offsets[i - inner] + strides[axis];
    }
  }
  return offsets;
}

Offsets Axes::planes_of(
    at::IntArrayRef sizes, at::IntArrayRef strides, int64_t base) const {
  at::DimVector others(sizes);
  others[channel] = 1;
  if (token != kNone) {
    others[token] = 1;
  }
  return offsets_of(others, strides, base);
}

std::optional<Geometry> Geometry::deduce(
    const at::Tensor& slot,
    Axes axes,
    at::IntArrayRef root_sizes,
    at::IntArrayRef root_strides) {
  const int64_t total =
      static_cast<int64_t>(nbytes_of(storage_of(slot))) / slot.element_size();
  // The strides along which the slot reaches, and those where an axis that it
  // does not reach along may start.
  at::DimVector taken;
  at::DimVector starts(root_strides);
  starts.push_back(1);
  for (int64_t axis = 0; axis < slot.dim(); ++axis) {
    if (slot.size(axis) > 1) {
      taken.push_back(slot.stride(axis));
      starts.push_back(slot.stride(axis) * slot.size(axis));
    }
  }
  const auto extent = [&](int64_t stride) {
    int64_t next = total;
    for (const at::IntArrayRef strides :
         {root_strides, at::IntArrayRef(taken)}) {
      for (const int64_t other : strides) {
        next = other > stride ? std::min(next, other) : next;
      }
    }
    // One layer's matrix has no axis that shows where the next layer starts.
    if (next == total && root_strides.size() == 2 &&
        root_strides[0] == stride &&
        root_sizes[0] > axes.tokens_of(slot.sizes()) &&
        total % (root_sizes[0] * stride) == 0) {
      return root_sizes[0];
    }
    return next / stride;
  };

  Geometry g{0, 1, 0, slot.size(axes.channel), slot.stride(axes.channel)};
  if (axes.token != Axes::kNone) {
    g.token_stride = slot.stride(axes.token);
    g.tokens = extent(g.token_stride);
  } else {
    // Layers and sequences lie further out than tokens. Only an axis for keys
    // and values may lie further in, and the slot would lack that one.
    std::ranges::sort(starts);
    for (const int64_t stride : starts) {
      if (stride > 0 && std::ranges::count(taken, stride) == 0 &&
          extent(stride) > g.tokens) {
        g.token_stride = stride;
        g.tokens = extent(stride);
        if (g.tokens > 2 || std::ranges::count(slot.strides(), stride) > 0) {
          break;
        }
      }
    }
  }
  const auto [inner, outer] = inner_and_outer(g);
  if (g.tokens < 1 || total % (outer.stride * outer.size) != 0 ||
      (inner.size > 1 && outer.stride % (inner.stride * inner.size) != 0)) {
    return std::nullopt;
  }
  g.planes = total / g.tokens / g.channels;
  return g.locate(slot, axes) ? std::optional(g) : std::nullopt;
}

std::optional<Axes> Geometry::axes_of(const at::Tensor& view) const {
  const at::IntArrayRef sizes = view.sizes();
  const at::IntArrayRef strides = view.strides();
  Axes axes{Axes::kNone, Axes::kNone};
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] == channels && strides[axis] == channel_stride) {
      axes.channel = axis;
    } else if (tokens > 1 && sizes[axis] > 1 && strides[axis] == token_stride) {
      axes.token = axis;
    }
  }
  return axes.channel == Axes::kNone ? std::nullopt : std::optional(axes);
}

std::optional<Places> Geometry::locate(
    const at::Tensor& view, Axes axes) const {
  const at::IntArrayRef sizes = view.sizes();
  const at::IntArrayRef strides = view.strides();
  const int64_t count = axes.tokens_of(sizes);
  if (sizes[axes.channel] != channels ||
      strides[axes.channel] != channel_stride ||
      (count > 1 && strides[axes.token] != token_stride)) {
    return std::nullopt;
  }
  Places places;
  for (const int64_t offset :
       axes.planes_of(sizes, strides, view.storage_offset())) {
    const Place place{plane_at(offset), Digit{token_stride, tokens}.of(offset)};
    if (Digit{channel_stride, channels}.of(offset) != 0 ||
        place.token + count > tokens || place.plane >= planes) {
      return std::nullopt;
    }
    places.push_back(place);
  }
  return places;
}

int64_t Geometry::plane_at(int64_t offset) const {
  const auto [inner, outer] = inner_and_outer(*this);
  return inner.removed_from(outer.removed_from(offset));
}

int64_t Geometry::offset_of(int64_t plane) const {
  const auto [inner, outer] = inner_and_outer(*this);
  return outer.inserted_in(inner.inserted_in(plane));
}

} // namespace attnquant::detail::packed
