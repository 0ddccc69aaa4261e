// What a packed tensor's storage holds in place of floats: a line for each of
// its planes. The tensor itself is a stock one with one more dispatch key, so
// its views are LibTorch's own.
#pragma once

#include "packed/geometry.h"
#include "packed/line.h"

namespace attnquant::detail::packed {

class Sheet {
 public:
  /// Null unless the storage of `x` is packed.
  static Sheet* of(const at::Tensor& x);

  /// Takes the floats out of the storage of `x`, for all its views.
  static Sheet& adopt(const at::Tensor& x, const Geometry& geometry);

  Sheet(const Geometry& geometry, at::ScalarType dtype, Spans planes);
  ~Sheet();
  Sheet(const Sheet&) = delete;
  Sheet& operator=(const Sheet&) = delete;

  /// As the geometry's, but empty also if `view` reads the values as others.
  std::optional<Axes> axes_of(const at::Tensor& view) const;
  std::optional<Places> locate(const at::Tensor& view, Axes axes) const;
  std::optional<Spans> read(const at::Tensor& view, Axes axes) const;
  /// A span for each of its planes.
  Spans read_all() const;

  /// No other thread reads the sheet during `change`.
  void update(int64_t plane, c10::function_ref<void(Span&)> change);
  bool has_current_format() const;

  const Geometry geometry;
  const at::ScalarType dtype;

 private:
  void count_floats(const Coding* coding, int64_t planes) const;

  /// Threads may write different parts of a tensor.
  mutable std::mutex mutex_;
  Spans planes_;
};

struct Shape {
  at::IntArrayRef sizes;
  /// They leave no gaps.
  at::IntArrayRef strides;
  at::ScalarType dtype;
  Axes axes;
};

/// Packed, unless no plane has a format.
at::Tensor tensor_of(const Shape& shape, Spans planes);

/// What `empty_like` would give it.
at::DimVector strides_like(const at::Tensor& x);

/// Of any CPU floats, packed or not. Empty if they do not have these axes.
std::optional<Spans> spans_of(const at::Tensor& x, Axes axes);

/// Whether one conversion, at most, lies between the rows and such a tensor.
bool can_convert(const Spans& spans, at::ScalarType from, at::ScalarType to);

// `operation` is counted, unless it is empty.

/// `x` itself, unless it is packed.
at::Tensor floats_of(const at::Tensor& x, std::string_view operation);

/// Gives the storage of `x` floats again, for all its views.
void spill(const at::Tensor& x, std::string_view operation);

} // namespace attnquant::detail::packed
