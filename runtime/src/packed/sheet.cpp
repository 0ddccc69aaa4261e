#include "packed/sheet.h"

#include "packed/internals.h"
#include "packed/notices.h"
#include "quant/fake_quant.h"

#include <c10/core/CPUAllocator.h>

namespace attnquant::detail::packed {
namespace {

constexpr const char* kNoFloats =
    "attnquant: this tensor is packed, so it has no floats in memory. "
    "attnquant::unpack(tensor) gives an ordinary one. A view or an alias from "
    "before its buffer was packed must go through attnquant::packable(view) "
    "before any operator takes it. So must the buffer itself, if only its "
    "views were written in inference mode";

void delete_sheet(void* sheet) {
  delete static_cast<Sheet*>(sheet);
}

void install_sheet(
    c10::StorageImpl& storage,
    const Geometry& geometry,
    at::ScalarType dtype,
    Spans&& planes) {
  lock_data(
      storage,
      {nullptr,
       new Sheet(geometry, dtype, std::move(planes)),
       delete_sheet,
       at::kCPU},
      kNoFloats);
}

at::Tensor plane_in(
    const c10::Storage& storage,
    at::ScalarType dtype,
    const Geometry& g,
    int64_t plane) {
  return tensor_on(
      storage,
      {},
      dtype,
      {g.tokens, g.channels},
      {g.token_stride, g.channel_stride},
      g.offset_of(plane));
}

at::Tensor plane_in(const at::Tensor& x, Axes axes, int64_t offset) {
  return tensor_on(
      x.storage(),
      {},
      x.scalar_type(),
      {axes.tokens_of(x.sizes()), x.size(axes.channel)},
      {axes.token == Axes::kNone ? 0 : x.stride(axes.token),
       x.stride(axes.channel)},
      offset);
}

void decode_to(const Span& span, const at::Tensor& plane) {
  const at::Tensor rows = plane.is_contiguous()
                              ? plane
                              : at::empty(plane.sizes(), plane.scalar_type());
  decode_span(span, rows);
  if (!rows.is_same(plane)) {
    plane.copy_(rows);
  }
}

at::Tensor decoded(const Shape& shape, const Spans& planes) {
  at::Tensor x = at::empty_strided(shape.sizes, shape.strides, shape.dtype);
  const Offsets offsets = shape.axes.planes_of(shape.sizes, shape.strides);
  for (size_t i = 0; i < planes.size(); ++i) {
    decode_to(planes[i], plane_in(x, shape.axes, offsets[i]));
  }
  return x;
}

/// Fills at least the values from `begin` to `end`, and leaves other pages of
/// memory untouched.
c10::Storage decoded_storage(
    const at::Tensor& x,
    int64_t begin,
    int64_t end,
    std::string_view operation) {
  const Sheet& sheet = *Sheet::of(x);
  const Geometry& g = sheet.geometry;
  c10::Storage floats(
      {}, nbytes_of(storage_of(x)), storage_of(x).allocator(), true);
  const int64_t reach =
      (g.tokens - 1) * g.token_stride + (g.channels - 1) * g.channel_stride;
  const Spans planes = sheet.read_all();
  Readers readers;
  for (int64_t plane = 0; plane < g.planes; ++plane) {
    if (g.offset_of(plane) < end && g.offset_of(plane) + reach >= begin) {
      decode_to(planes[plane], plane_in(floats, sheet.dtype, g, plane));
      readers.add(planes[plane]);
    }
  }
  readers.count_decoded(operation);
  return floats;
}

} // namespace

Sheet* Sheet::of(const at::Tensor& x) {
  return x.defined() && x.has_storage()
             ? static_cast<Sheet*>(context_of(storage_of(x), delete_sheet))
             : nullptr;
}

Sheet& Sheet::adopt(const at::Tensor& x, const Geometry& geometry) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!of(x)) {
    c10::StorageImpl& storage = storage_of(x);
    storage.mutable_data(); // Ends any sharing until the first write.
    Spans planes;
    for (int64_t plane = 0; plane < geometry.planes; ++plane) {
      planes.push_back(span_of_floats(
          plane_in(x.storage(), x.scalar_type(), geometry, plane)));
    }
    install_sheet(storage, geometry, x.scalar_type(), std::move(planes));
  }
  return *of(x);
}

Sheet::Sheet(const Geometry& geometry, at::ScalarType dtype, Spans planes)
    : geometry(geometry), dtype(dtype), planes_(std::move(planes)) {
  for (const Span& plane : planes_) {
    count_floats(plane.coding(), 1);
  }
}

Sheet::~Sheet() {
  for (const Span& plane : planes_) {
    count_floats(plane.coding(), -1);
  }
}

std::optional<Axes> Sheet::axes_of(const at::Tensor& view) const {
  return view.scalar_type() == dtype && is_cpu_floats(view) && view.numel() > 0
             ? geometry.axes_of(view)
             : std::nullopt;
}

std::optional<Places> Sheet::locate(const at::Tensor& view, Axes axes) const {
  return view.scalar_type() == dtype && is_cpu_floats(view) && view.numel() > 0
             ? geometry.locate(view, axes)
             : std::nullopt;
}

std::optional<Spans> Sheet::read(const at::Tensor& view, Axes axes) const {
  const std::optional<Places> places = locate(view, axes);
  if (!places) {
    return std::nullopt;
  }
  const int64_t tokens = axes.tokens_of(view.sizes());
  Spans spans;
  spans.reserve(places->size());
  const std::lock_guard lock(mutex_);
  for (const auto& [plane, token] : *places) {
    spans.push_back(planes_[plane].part(token, token + tokens));
  }
  return spans;
}

Spans Sheet::read_all() const {
  const std::lock_guard lock(mutex_);
  return planes_;
}

void Sheet::update(int64_t plane, c10::function_ref<void(Span&)> change) {
  const std::lock_guard lock(mutex_);
  Span& span = planes_[plane];
  const std::shared_ptr<const Coding> before =
      span.line ? span.line->format.coding : nullptr;
  change(span);
  if (span.coding() != before.get()) {
    count_floats(before.get(), -1);
    count_floats(span.coding(), 1);
  }
}

bool Sheet::has_current_format() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(planes_, [](const Span& plane) {
    return plane.coding() && plane.coding()->is_current();
  });
}

void Sheet::count_floats(const Coding* coding, int64_t planes) const {
  if (coding) {
    coding->tally()->add_float_bytes(
        planes * geometry.tokens * geometry.channels *
        static_cast<int64_t>(c10::elementSize(dtype)));
  }
}

at::Tensor tensor_of(const Shape& shape, Spans planes) {
  if (std::ranges::none_of(planes, &Span::coding)) {
    return decoded(shape, planes);
  }
  const auto& [sizes, strides, dtype, axes] = shape;
  const Geometry geometry{
      std::ssize(planes),
      axes.tokens_of(sizes),
      axes.token == Axes::kNone ? 0 : strides[axes.token],
      sizes[axes.channel],
      strides[axes.channel]};
  if (const Offsets offsets = axes.planes_of(sizes, strides);
      !std::ranges::is_sorted(offsets)) {
    Spans in_memory_order(planes.size());
    for (size_t i = 0; i < planes.size(); ++i) {
      in_memory_order[geometry.plane_at(offsets[i])] = std::move(planes[i]);
    }
    planes = std::move(in_memory_order);
  }
  c10::Storage storage(
      {},
      c10::multiply_integers(sizes) * c10::elementSize(dtype),
      at::DataPtr(nullptr, at::kCPU),
      c10::GetCPUAllocator(),
      /*resizable=*/true);
  install_sheet(
      *storage.unsafeGetStorageImpl(), geometry, dtype, std::move(planes));
  return tensor_on(
      std::move(storage), c10::DispatchKeySet(kKey), dtype, sizes, strides);
}

at::DimVector strides_like(const at::Tensor& x) {
  return x.is_non_overlapping_and_dense()
             ? at::DimVector(x.strides())
             : at::DimVector(at::infer_dense_strides(x.sizes(), x.strides()));
}

std::optional<Spans> spans_of(const at::Tensor& x, Axes axes) {
  if (const Sheet* sheet = Sheet::of(x)) {
    return sheet->read(x, axes);
  }
  if (!is_cpu_floats(x)) {
    return std::nullopt;
  }
  const Offsets offsets =
      axes.planes_of(x.sizes(), x.strides(), x.storage_offset());
  Spans spans;
  for (size_t i = 0; i < offsets.size(); ++i) {
    spans.push_back(
        i > 0 && offsets[i] == offsets[i - 1]
            ? Span(spans.back())
            : span_of_floats(plane_in(x, axes, offsets[i])));
  }
  return spans;
}

bool can_convert(const Spans& spans, at::ScalarType from, at::ScalarType to) {
  const auto is_unconverted = [&](const Piece& piece) {
    return !piece.block || piece.block->coding->dtype() == from;
  };
  return from == to || std::ranges::all_of(spans, [&](const Span& span) {
           return !span.line ||
                  std::ranges::all_of(span.line->pieces, is_unconverted);
         });
}

at::Tensor floats_of(const at::Tensor& x, std::string_view operation) {
  const Sheet* sheet = Sheet::of(x);
  if (!sheet) {
    return x;
  }
  if (needs_gradient(x)) {
    spill(x, operation); // A copy would be no part of its graph.
    return x;
  }
  if (x.numel() == 0) {
    return at::empty(x.sizes(), x.scalar_type());
  }
  if (const std::optional<Axes> axes = sheet->axes_of(x)) {
    if (const std::optional<Spans> spans = sheet->read(x, *axes)) {
      Readers readers;
      for (const Span& span : *spans) {
        readers.add(span);
      }
      readers.count_decoded(operation);
      return decoded({x.sizes(), strides_like(x), sheet->dtype, *axes}, *spans);
    }
  }
  const auto unit = static_cast<int64_t>(c10::elementSize(sheet->dtype));
  const auto end = static_cast<int64_t>(at::detail::computeStorageNbytes(
      x.sizes(), x.strides(), x.element_size(), x.storage_offset()));
  at::Tensor view = tensor_on(
      decoded_storage(
          x,
          x.storage_offset() * x.element_size() / unit,
          (end + unit - 1) / unit,
          operation),
      {},
      x.scalar_type(),
      x.sizes(),
      x.strides(),
      x.storage_offset());
  view._set_neg(x.is_neg());
  view._set_conj(x.is_conj());
  return view.clone();
}

void spill(const at::Tensor& x, std::string_view operation) {
  if (Sheet::of(x)) {
    const c10::Storage floats = decoded_storage(x, 0, INT64_MAX, operation);
    unlock_data(storage_of(x), std::move(floats.mutable_data_ptr()));
  }
}

} // namespace attnquant::detail::packed
