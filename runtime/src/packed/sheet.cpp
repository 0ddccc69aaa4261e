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
    "before any operator takes it";

void delete_sheet(void* sheet) {
  delete static_cast<Sheet*>(sheet);
}

void install_sheet(c10::StorageImpl& storage, std::unique_ptr<Sheet> sheet) {
  storage.set_data_ptr_noswap(
      {nullptr, sheet.release(), delete_sheet, at::kCPU});
  lock_data(storage, kNoFloats);
}

at::Tensor plane_in(
    const c10::Storage& storage, const Sheet& sheet, int64_t plane) {
  const Geometry& g = sheet.geometry;
  return tensor_on(
      storage,
      {},
      sheet.dtype,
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
      {}, storage_of(x).nbytes(), storage_of(x).allocator(), true);
  const int64_t reach =
      (g.tokens - 1) * g.token_stride + (g.channels - 1) * g.channel_stride;
  const Spans planes = sheet.read_all();
  Readers readers;
  for (int64_t plane = 0; plane < g.planes; ++plane) {
    if (g.offset_of(plane) < end && g.offset_of(plane) + reach >= begin) {
      decode_to(planes[plane], plane_in(floats, sheet, plane));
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
    auto sheet = std::make_unique<Sheet>(geometry, x.scalar_type());
    for (int64_t plane = 0; plane < geometry.planes; ++plane) {
      sheet->planes_[plane] =
          span_of_floats(plane_in(x.storage(), *sheet, plane));
    }
    install_sheet(storage, std::move(sheet));
  }
  return *of(x);
}

Sheet::Sheet(const Geometry& geometry, at::ScalarType dtype)
    : geometry(geometry), dtype(dtype), planes_(geometry.planes) {}

Sheet::~Sheet() {
  for (const Span& plane : planes_) {
    count_floats(plane, -1);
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

void Sheet::update(int64_t plane, c10::function_ref<Span(const Span&)> change) {
  const std::lock_guard lock(mutex_);
  Span changed = change(planes_[plane]);
  if (changed.coding() != planes_[plane].coding()) {
    count_floats(planes_[plane], -1);
    count_floats(changed, 1);
  }
  planes_[plane] = std::move(changed);
}

bool Sheet::has_current_format() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(planes_, [](const Span& plane) {
    return plane.coding() && plane.coding()->is_current();
  });
}

void Sheet::count_floats(const Span& plane, int64_t sign) const {
  if (const Coding* coding = plane.coding()) {
    coding->tally()->float_bytes +=
        sign * geometry.tokens * geometry.channels *
        static_cast<int64_t>(c10::elementSize(dtype));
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
  auto sheet = std::make_unique<Sheet>(geometry, dtype);
  const Offsets offsets = axes.planes_of(sizes, strides);
  for (size_t i = 0; i < planes.size(); ++i) {
    sheet->update(geometry.plane_at(offsets[i]), [&](const Span&) {
      return std::move(planes[i]);
    });
  }
  c10::Storage storage(
      {},
      c10::multiply_integers(sizes) * c10::elementSize(dtype),
      at::DataPtr(nullptr, at::kCPU),
      c10::GetCPUAllocator(),
      /*resizable=*/true);
  install_sheet(*storage.unsafeGetStorageImpl(), std::move(sheet));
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
    unlock_data(storage_of(x));
    storage_of(x).set_data_ptr_noswap(std::move(floats.mutable_data_ptr()));
  }
}

} // namespace attnquant::detail::packed
