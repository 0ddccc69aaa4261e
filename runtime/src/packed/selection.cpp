#include "packed/operators.h"

namespace attnquant::detail::packed {

std::optional<Selection> Selection::of(
    const at::Tensor& x, int64_t axis, const at::Tensor& indices) {
  if (axis < -x.dim() || axis >= x.dim() || indices.dim() != 1 ||
      indices.numel() == 0 || !indices.is_cpu() ||
      (indices.scalar_type() != at::kLong &&
       indices.scalar_type() != at::kInt)) {
    return std::nullopt;
  }
  Selection selection{at::maybe_wrap_dim(axis, x.dim()), indices.numel(), {}};
  const at::Tensor list = indices.to(at::kLong).contiguous();
  for (int64_t place = 0; place < selection.count; ++place) {
    const int64_t index =
        static_cast<const int64_t*>(list.const_data_ptr())[place];
    if (index < 0 || index >= x.size(axis)) {
      return std::nullopt;
    }
    auto& runs = selection.runs;
    if (!runs.empty() && runs.back().index + runs.back().count == index) {
      ++runs.back().count;
    } else {
      runs.push_back({index, place, 1});
    }
  }
  return selection;
}

std::optional<Selection> Selection::of(
    const at::Tensor& x, const c10::IValue& indices) {
  const c10::ArrayRef<c10::IValue> list = indices.toListRef();
  const auto is_given = [](const c10::IValue& index) {
    return index.isTensor() && index.toTensor().defined();
  };
  if (std::ssize(list) > x.dim() ||
      std::ranges::count_if(list, is_given) != 1) {
    return std::nullopt;
  }
  const auto* given = std::ranges::find_if(list, is_given);
  return of(x, given - list.begin(), given->toTensor());
}

} // namespace attnquant::detail::packed
