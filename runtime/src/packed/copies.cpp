// Operators that make new tensors out of the lines of others.
#include "packed/internals.h"
#include "packed/operators.h"
#include "packed/sheet.h"
#include "packed/splice.h"

#include <c10/util/strides.h>

#include <algorithm>
#include <cmath>

namespace attnquant::detail::packed {
namespace {

using TensorVector = c10::SmallVector<at::Tensor, 4>;

/// An axis of size 1, other than `not_this`, that has the stride of the tokens.
int64_t axis_of_lone_token(const at::Tensor& x, int64_t not_this) {
  const int64_t stride = Sheet::of(x)->geometry.token_stride;
  for (int64_t axis = x.dim() - 1; axis >= 0; --axis) {
    if (axis != not_this && x.size(axis) == 1 && x.stride(axis) == stride) {
      return axis;
    }
  }
  return Axes::kNone;
}

struct CopyOptions {
  std::optional<at::MemoryFormat> format = {};
  std::optional<at::ScalarType> dtype = {};
  double factor = 1;
};

at::Tensor copy_of(const at::Tensor& x, const CopyOptions& options) {
  const Sheet* sheet = Sheet::of(x);
  std::optional<Axes> axes = sheet ? sheet->axes_of(x) : std::nullopt;
  const auto format = options.format.value_or(at::MemoryFormat::Preserve);
  if (!axes || (format != at::MemoryFormat::Preserve &&
                format != at::MemoryFormat::Contiguous)) {
    return {};
  }
  if (axes->token == Axes::kNone) {
    axes->token = axis_of_lone_token(x, Axes::kNone);
  }
  std::optional<Spans> spans = sheet->read(x, *axes);
  const at::ScalarType dtype = options.dtype.value_or(sheet->dtype);
  if (!spans || !can_convert(*spans, sheet->dtype, dtype)) {
    return {};
  }
  if (options.factor != 1) {
    // Heads that share a line go on sharing one.
    std::map<const Line*, Span> made;
    for (Span& span : *spans) {
      const auto [entry, is_new] = made.try_emplace(span.line.get());
      if (is_new) {
        entry->second = scaled(span, options.factor);
      }
      span.line = entry->second.line;
    }
  }
  const at::DimVector strides = format == at::MemoryFormat::Preserve
                                    ? strides_like(x)
                                    : c10::contiguous_strides(x.sizes());
  return tensor_of({x.sizes(), strides, dtype, *axes}, *std::move(spans));
}

/// Empty unless `value` is one real number that changes no shape or dtype.
std::optional<double> factor_in(const c10::IValue& value) {
  if (!value.isTensor()) {
    return value.isComplexDouble() ? std::nullopt
                                   : std::optional(value.toScalar().toDouble());
  }
  const at::Tensor& t = value.toTensor();
  return t.dim() == 0 && t.is_cpu() && !t.is_complex() && !Sheet::of(t)
             ? std::optional(t.item<double>())
             : std::nullopt;
}

at::Tensor scaled_copy(const c10::IValue& x, std::optional<double> factor) {
  return x.isTensor() && factor && std::isnormal(static_cast<float>(*factor))
             ? copy_of(x.toTensor(), {.factor = *factor})
             : at::Tensor();
}

/// Those of the packed tensors among `parts`, if they have any.
std::optional<Axes> axes_among(const TensorVector& parts) {
  std::optional<Axes> found;
  for (const at::Tensor& part : parts) {
    if (const Sheet* sheet = Sheet::of(part)) {
      const std::optional<Axes> own = sheet->axes_of(part);
      if (!own) {
        return std::nullopt;
      }
      found = found && own->token == Axes::kNone ? found : own;
    }
  }
  return found;
}

/// Single tokens do not show which axis is theirs. They are taken to follow
/// each other along `axis`, unless something speaks against that.
bool are_successive(const TensorVector& parts, int64_t axis, Axes axes) {
  const CacheTally* source = nullptr;
  for (const at::Tensor& part : parts) {
    const Sheet* sheet = Sheet::of(part);
    if (!sheet) {
      continue;
    }
    const bool is_batch = axis == 0 &&
                          part.stride(0) != sheet->geometry.token_stride &&
                          axis_of_lone_token(part, 0) != Axes::kNone;
    const std::optional<Spans> spans = sheet->read(part, axes);
    if (part.size(axis) > 1 || is_batch || !spans) {
      return false;
    }
    if (const Coding* coding = spans->front().coding()) {
      if (source && source != coding->tally()) {
        return false;
      }
      source = coding->tally();
    }
  }
  return true;
}

Spans joined_in_time(
    const TensorVector& parts, const std::vector<Spans>& spans, bool arrive) {
  // Floats before the first codes are a history from before the recipe.
  const auto first_packed =
      std::ranges::find_if(parts, Sheet::of) - parts.begin();
  Spans planes;
  c10::SmallVector<Part, 4> row;
  for (size_t plane = 0; plane < spans.front().size(); ++plane) {
    // Heads that were repeated before the cache go on sharing a line.
    if (plane > 0 && std::ranges::all_of(spans, [&](const Spans& part) {
          return part[plane] == part[plane - 1];
        })) {
      planes.push_back(Span(planes.back()));
      continue;
    }
    row.clear();
    for (int64_t i = 0; i < std::ssize(spans); ++i) {
      const bool is_earlier = i == 0 || i < first_packed;
      row.push_back({spans[i][plane], is_earlier ? Age::kEarlier : Age::kNew});
    }
    planes.push_back(splice(row, arrive));
  }
  return planes;
}

Spans joined_side_by_side(
    at::IntArrayRef sizes,
    int64_t axis,
    Axes axes,
    const std::vector<Spans>& spans) {
  int64_t outer = 1;
  for (int64_t i = 0; i < axis; ++i) {
    outer *= i == axes.token || i == axes.channel ? 1 : sizes[i];
  }
  Spans planes;
  for (int64_t i = 0; i < outer; ++i) {
    for (const Spans& part : spans) {
      const int64_t count = std::ssize(part) / outer;
      planes.append(part.begin() + i * count, part.begin() + (i + 1) * count);
    }
  }
  return planes;
}

/// The parts fit together along `axis`, and one at least is packed.
at::Tensor joined(
    const TensorVector& parts, int64_t axis, Axes axes, bool arrive) {
  if (axis == axes.channel) {
    return {};
  }
  if (axes.token == Axes::kNone) {
    axes.token =
        axis_of_lone_token(*std::ranges::find_if(parts, Sheet::of), axis);
  }
  at::DimVector sizes(parts.front().sizes());
  sizes[axis] = 0;
  std::vector<Spans> spans;
  spans.reserve(parts.size());
  for (const at::Tensor& part : parts) {
    std::optional<Spans> own = spans_of(part, axes);
    if (!own) {
      return {};
    }
    spans.push_back(*std::move(own));
    sizes[axis] += part.size(axis);
  }
  return tensor_of(
      {sizes,
       c10::contiguous_strides(sizes),
       parts.front().scalar_type(),
       axes},
      axis == axes.token && parts.size() > 1
          ? joined_in_time(parts, spans, arrive)
          : joined_side_by_side(sizes, axis, axes, spans));
}

bool differs_only_along(
    const at::Tensor& x, const at::Tensor& model, int64_t axis) {
  bool fits = x.dim() == model.dim();
  for (int64_t i = 0; fits && i < x.dim(); ++i) {
    fits = i == axis || x.size(i) == model.size(i);
  }
  return fits;
}

at::Tensor selected(
    const at::Tensor& x, const std::optional<Selection>& selection) {
  const Sheet* sheet = Sheet::of(x);
  const std::optional<Axes> axes = sheet ? sheet->axes_of(x) : std::nullopt;
  if (!axes || !selection) {
    return {};
  }
  TensorVector parts;
  for (const Selection::Run& run : selection->runs) {
    parts.push_back(x.narrow(selection->axis, run.index, run.count));
  }
  return joined(parts, selection->axis, *axes, /*arrive=*/false);
}

} // namespace

at::Tensor clone_codes(Arguments arguments) {
  return copy_of(
      arguments[0].toTensor(), {arguments[1].toOptional<at::MemoryFormat>()});
}

at::Tensor convert_codes(Arguments arguments) {
  const auto dtype = arguments[1].toOptional<at::ScalarType>();
  const bool stays_like_floats =
      (!dtype ||
       (at::isFloatingType(*dtype) && c10::elementSize(*dtype) >= 2)) &&
      (arguments[2].isNone() || arguments[2].toLayout() == at::kStrided) &&
      (arguments[3].isNone() || arguments[3].toDevice().is_cpu()) &&
      (arguments[4].isNone() || !arguments[4].toBool());
  return stays_like_floats
             ? copy_of(
                   arguments[0].toTensor(),
                   {arguments[6].toOptional<at::MemoryFormat>(), dtype})
             : at::Tensor();
}

at::Tensor repeat_codes(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const at::DimVector times = arguments[1].toDimVector();
  const int64_t added = std::ssize(times) - x.dim();
  if (added < 0 ||
      std::ranges::any_of(times, [](int64_t n) { return n < 1; })) {
    return {};
  }
  // Each axis gets one before it, along which it repeats.
  at::DimVector sizes;
  at::DimVector strides;
  at::DimVector merged;
  for (int64_t i = 0; i < std::ssize(times); ++i) {
    const int64_t size = i < added ? 1 : x.size(i - added);
    sizes.append({times[i], size});
    strides.append({0, i < added ? 0 : x.stride(i - added)});
    merged.push_back(times[i] * size);
  }
  const at::Tensor copy =
      copy_of(x.as_strided(sizes, strides), {at::MemoryFormat::Contiguous});
  return copy.defined() ? at::_unsafe_view(copy, merged) : copy;
}

at::Tensor multiply_codes(Arguments arguments) {
  const std::optional<double> factor = factor_in(arguments[1]);
  return factor ? scaled_copy(arguments[0], factor)
                : scaled_copy(arguments[1], factor_in(arguments[0]));
}

at::Tensor divide_codes(Arguments arguments) {
  const std::optional<double> divisor = factor_in(arguments[1]);
  return divisor && *divisor != 0 ? scaled_copy(arguments[0], 1 / *divisor)
                                  : at::Tensor();
}

at::Tensor cat_codes(Arguments arguments) {
  const c10::ArrayRef<c10::IValue> list = arguments[0].toListRef();
  TensorVector parts;
  for (const c10::IValue& entry : list) {
    if (entry.toTensor().numel() > 0) {
      parts.push_back(entry.toTensor());
    }
  }
  std::optional<Axes> axes = axes_among(parts);
  if (!axes) {
    return {};
  }
  const at::Tensor& model = parts.front();
  const int64_t axis = at::maybe_wrap_dim(arguments[1].toInt(), model.dim());
  for (const c10::IValue& entry : list) {
    const at::Tensor& part = entry.toTensor();
    // As in LibTorch, an empty vector fits any shape.
    const bool is_nothing = part.dim() == 1 && part.numel() == 0;
    if (!is_cpu_floats(part) || part.dtype() != model.dtype() ||
        !(is_nothing || differs_only_along(part, model, axis))) {
      return {};
    }
  }
  if (axes->token == Axes::kNone && are_successive(parts, axis, *axes)) {
    axes->token = axis;
  }
  return joined(parts, axis, *axes, /*arrive=*/true);
}

at::Tensor stack_codes(Arguments arguments) {
  const c10::ArrayRef<c10::IValue> list = arguments[0].toListRef();
  const at::Tensor& model = list.front().toTensor();
  const int64_t axis =
      at::maybe_wrap_dim(arguments[1].toInt(), model.dim() + 1);
  TensorVector parts;
  for (const c10::IValue& entry : list) {
    const at::Tensor& part = entry.toTensor();
    if (part.sizes() != model.sizes() || part.dtype() != model.dtype()) {
      return {};
    }
    parts.push_back(part.unsqueeze(axis));
  }
  const std::optional<Axes> axes = axes_among(parts);
  return axes ? joined(parts, axis, *axes, /*arrive=*/false) : at::Tensor();
}

at::Tensor index_select_codes(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  return selected(
      x, Selection::of(x, arguments[1].toInt(), arguments[2].toTensor()));
}

at::Tensor index_codes(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  return selected(x, Selection::of(x, arguments[1]));
}

} // namespace attnquant::detail::packed
