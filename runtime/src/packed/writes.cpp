// Operators that write tokens in place. The first packed ones to arrive turn a
// buffer's floats into lines.
#include "packed/internals.h"
#include "packed/operators.h"
#include "packed/sheet.h"
#include "packed/splice.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>

namespace attnquant::detail::packed {
namespace {

struct Root {
  /// Only compared, since it may be gone.
  const c10::StorageImpl* storage = nullptr;
  at::DimVector sizes = {};
  at::DimVector strides = {};
};

/// The latest first. In inference mode, a view does not know its base.
thread_local std::array<Root, 4> recent_roots;

/// Null if `slot` must stay floats.
Sheet* adopt_for(const at::Tensor& slot, const at::Tensor& tokens) {
  const Sheet* source = Sheet::of(tokens);
  // Memory that LibTorch may not resize belongs to someone else.
  if (!source || !has_key(slot) || !storage_of(slot).resizable()) {
    return nullptr;
  }
  const std::optional<Axes> axes = source->axes_of(tokens);
  const std::optional<Spans> spans =
      axes ? source->read(tokens, *axes) : std::nullopt;
  if (!axes || !spans || std::ranges::none_of(*spans, &Span::coding)) {
    return nullptr;
  }
  const auto root =
      std::ranges::find(recent_roots, &storage_of(slot), &Root::storage);
  const std::optional<Geometry> geometry =
      root == recent_roots.end()
          ? Geometry::deduce(slot, *axes, slot.sizes(), slot.strides())
          : Geometry::deduce(slot, *axes, root->sizes, root->strides);
  return geometry ? &Sheet::adopt(slot, *geometry) : nullptr;
}

/// `values` has the sizes of `slot`.
std::optional<Spans> spans_for(
    const at::Tensor& slot, Axes axes, const at::Tensor& values) {
  if (!Sheet::of(values)) {
    return spans_of(values.to(slot.options()), axes);
  }
  std::optional<Spans> spans = spans_of(values, axes);
  return spans && can_convert(*spans, values.scalar_type(), slot.scalar_type())
             ? std::move(spans)
             : std::nullopt;
}

/// Without `source`, it writes zeros. Nothing has changed if it gives false.
bool write_tokens(const at::Tensor& slot, const at::Tensor& source) {
  if (!is_cpu_floats(slot) || slot.numel() == 0 ||
      at::has_internal_overlap(slot) == at::MemOverlap::Yes ||
      (source.defined() &&
       !at::is_expandable_to(source.sizes(), slot.sizes()))) {
    return false;
  }
  const at::Tensor values = !source.defined() || source.sizes() == slot.sizes()
                                ? source
                                : source.expand(slot.sizes());
  Sheet* sheet = Sheet::of(slot);
  if (sheet && !Sheet::of(values) && !sheet->has_current_format()) {
    spill(slot, {}); // Its quantizers have moved on, so it is ordinary again.
    return false;
  }
  sheet = sheet ? sheet : adopt_for(slot, values);
  const std::optional<Axes> axes = sheet ? sheet->axes_of(slot) : std::nullopt;
  const std::optional<Places> places =
      axes ? sheet->locate(slot, *axes) : std::nullopt;
  if (!axes || !places) {
    return false;
  }
  const int64_t tokens = axes->tokens_of(slot.sizes());
  const std::optional<Spans> spans =
      values.defined() ? spans_for(slot, *axes, values)
                       : Spans(places->size(), Span{nullptr, 0, tokens});
  if (!spans) {
    return false;
  }
  slot.unsafeGetTensorImpl()->bump_version();
  for (size_t i = 0; i < places->size(); ++i) {
    const Place& place = (*places)[i];
    sheet->update(place.plane, [&](Span& plane) {
      overwrite(plane, place.token, (*spans)[i]);
    });
  }
  return true;
}

/// `values` broadcasts to the sizes of the selection.
at::Tensor write_selection(
    const at::Tensor& x,
    const std::optional<Selection>& selection,
    const at::Tensor& values) {
  if (!selection || values.dtype() != x.dtype() ||
      (values.has_storage() && &storage_of(values) == &storage_of(x))) {
    return {};
  }
  at::DimVector sizes(x.sizes());
  sizes[selection->axis] = selection->count;
  if (!at::is_expandable_to(values.sizes(), sizes)) {
    return {};
  }
  const at::Tensor all = values.expand(sizes);
  for (const auto& [index, place, count] : selection->runs) {
    // After a failure, the operator writes the earlier runs once more.
    if (!write_tokens(
            x.narrow(selection->axis, index, count),
            all.narrow(selection->axis, place, count))) {
      return {};
    }
  }
  return x;
}

at::Tensor replaced(const at::Tensor& x, const at::Tensor& values) {
  return Sheet::of(x) && values.defined() && write_tokens(x, values)
             ? x
             : at::Tensor();
}

} // namespace

void note_root(const at::Tensor& buffer) {
  std::shift_right(recent_roots.begin(), recent_roots.end(), 1);
  recent_roots.front() = {
      &storage_of(buffer),
      at::DimVector(buffer.sizes()),
      at::DimVector(buffer.strides())};
}

at::Tensor copy_codes(Arguments arguments) {
  const at::Tensor& slot = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  if (Sheet::of(slot) && slot.numel() == 0 && slot.sizes() == source.sizes()) {
    return slot;
  }
  return source.defined() && write_tokens(slot, source) ? slot : at::Tensor();
}

at::Tensor fill_codes(Arguments arguments) {
  const at::Tensor& slot = arguments[0].toTensor();
  if (!Sheet::of(slot) || slot.numel() == 0) {
    return Sheet::of(slot) ? slot : at::Tensor();
  }
  at::Tensor value;
  if (arguments.size() > 1) {
    value = arguments[1].isTensor()
                ? floats_of(arguments[1].toTensor(), "fill_")
                : at::scalar_tensor(arguments[1].toScalar(), slot.options());
    if (value.dim() > 0) {
      return {};
    }
    value = value.is_nonzero() ? value : at::Tensor();
  }
  return write_tokens(slot, value) ? slot : at::Tensor();
}

at::Tensor multiply_codes_in_place(Arguments arguments) {
  return replaced(arguments[0].toTensor(), multiply_codes(arguments));
}

at::Tensor divide_codes_in_place(Arguments arguments) {
  return replaced(arguments[0].toTensor(), divide_codes(arguments));
}

at::Tensor index_copy_codes(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const at::Tensor& values = arguments[3].toTensor();
  const std::optional<Selection> selection =
      Selection::of(x, arguments[1].toInt(), arguments[2].toTensor());
  at::DimVector sizes(x.sizes());
  if (selection) {
    sizes[selection->axis] = selection->count;
  }
  return values.sizes() == at::IntArrayRef(sizes)
             ? write_selection(x, selection, values)
             : at::Tensor();
}

at::Tensor index_put_codes(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const bool accumulates = arguments[3].toBool();
  return accumulates
             ? at::Tensor()
             : write_selection(
                   x, Selection::of(x, arguments[1]), arguments[2].toTensor());
}

} // namespace attnquant::detail::packed
