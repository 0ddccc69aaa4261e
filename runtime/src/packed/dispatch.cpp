// Every operator on a packed tensor comes here. It makes a view, works on the
// codes, or gets floats.
#include "packed/dispatch.h"

#include "base/error.h"
#include "packed/internals.h"
#include "packed/operators.h"
#include "packed/sheet.h"
#include "quant/fake_quant.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <span>

namespace attnquant::detail::packed {
namespace {

/// These read no values, or only through other operators. So does any view, but
/// those that are named here come sooner.
constexpr const char* kPassedOn[] = {
    // Views.
    "_reshape_alias",
    "_unsafe_view",
    "alias",
    "as_strided",
    "contiguous",
    "expand",
    "mT",
    "narrow",
    "permute",
    "reshape",
    "select.int",
    "slice.Tensor",
    "squeeze.dim",
    "transpose.int",
    "unsqueeze",
    "view",
    // Changes of shape in place.
    "as_strided_",
    "detach_",
    "squeeze_",
    "squeeze_.dim",
    "t_",
    "transpose_",
    "unsqueeze_",
    // Questions about the shape.
    "_has_compatible_shallow_copy_type",
    "empty_like",
    "full_like",
    "is_same_size",
    "is_set_to",
    "new_empty",
    "new_full",
    "new_ones",
    "new_zeros",
    "ones_like",
    "zeros_like",
    // Made of views and of the operators that work on codes.
    "as_strided_copy",
    "concat",
    "concatenate",
    "einsum",
    "index_put",
    "linear",
    "linear.out",
    "repeat_interleave.self_Tensor",
    "repeat_interleave.self_int",
    "roll",
    "tile",
    "type_as"};

bool any_tensor(const c10::IValue& value, bool (*test)(const at::Tensor&)) {
  if (value.isTensor()) {
    return test(value.toTensor());
  }
  return value.isList() &&
         std::ranges::any_of(value.toListRef(), [&](const c10::IValue& entry) {
           return any_tensor(entry, test);
         });
}

bool is_packed(const at::Tensor& x) {
  return Sheet::of(x) != nullptr;
}

/// Applies `change` to each packed tensor in `value`.
void change_packed(
    c10::IValue& value,
    c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  if (!any_tensor(value, is_packed)) {
    return;
  }
  if (value.isTensor()) {
    value = change(value.toTensor());
    return;
  }
  const c10::List<c10::IValue> list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) {
    c10::IValue entry = list.get(i);
    change_packed(entry, change);
    list.set(i, std::move(entry));
  }
  value = list;
}

/// Decodes what the operator reads. What it writes becomes floats for good.
void run_on_floats(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& formals = op.schema().arguments();
  const std::span actuals(stack->end() - std::ssize(formals), stack->end());
  const auto is_written = [](const c10::Argument& formal) {
    return formal.alias_info() && formal.alias_info()->isWrite();
  };
  const bool is_view =
      std::ranges::any_of(formals, &c10::Argument::alias_info) &&
      std::ranges::none_of(formals, is_written);
  if (!is_view) {
    std::string_view name = op.schema().name();
    name.remove_prefix(name.starts_with("aten::") ? name.find(':') + 2 : 0);
    // After `set_`, two tensors must share their floats.
    const bool shares = name == "set_";
    for (size_t i = 0; i < formals.size(); ++i) {
      if (shares || is_written(formals[i])) {
        change_packed(actuals[i], [&](const at::Tensor& x) {
          spill(x, name);
          return x;
        });
      }
    }
    for (c10::IValue& actual : actuals) {
      change_packed(
          actual, [&](const at::Tensor& x) { return floats_of(x, name); });
    }
  }
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

/// Undefined unless `out` is an ordinary tensor of the result's kind.
at::Tensor copied_to(const at::Tensor& out, const at::Tensor& result) {
  return is_cpu_floats(out) && !is_packed(out) && out.dtype() == result.dtype()
             ? out.resize_(result.sizes()).copy_(result)
             : at::Tensor();
}

class OnCodes : public c10::OperatorKernel {
 public:
  using Operator = at::Tensor (*)(Arguments);

  explicit OnCodes(Operator run) : run_(run) {}

  void operator()(
      const c10::OperatorHandle& op,
      c10::DispatchKeySet keys,
      torch::jit::Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    const Arguments arguments = torch::jit::last(*stack, count);
    const auto any = [&](bool (*test)(const at::Tensor&)) {
      return std::ranges::any_of(arguments, [&](const c10::IValue& argument) {
        return any_tensor(argument, test);
      });
    };
    at::Tensor result =
        any(is_packed) && !any(needs_gradient) ? run_(arguments) : at::Tensor();
    if (result.defined() && op.schema().arguments().back().is_out()) {
      result = copied_to(arguments.back().toTensor(), result);
    }
    if (result.defined()) {
      torch::jit::drop(*stack, count);
      stack->emplace_back(std::move(result));
    } else {
      run_on_floats(op, keys, stack);
    }
  }

 private:
  Operator run_;
};

constexpr std::pair<const char*, OnCodes::Operator> kOnCodes[] = {
    {"clone", clone_codes},
    {"_to_copy", convert_codes},
    {"repeat", repeat_codes},
    {"mul.Scalar", multiply_codes},
    {"mul.Tensor", multiply_codes},
    {"div.Scalar", divide_codes},
    {"div.Tensor", divide_codes},
    {"cat", cat_codes},
    {"stack", stack_codes},
    {"index_select", index_select_codes},
    {"index.Tensor", index_codes},
    {"copy_", copy_codes},
    {"zero_", fill_codes},
    {"fill_.Scalar", fill_codes},
    {"fill_.Tensor", fill_codes},
    {"mul_.Scalar", multiply_codes_in_place},
    {"mul_.Tensor", multiply_codes_in_place},
    {"div_.Scalar", divide_codes_in_place},
    {"div_.Tensor", divide_codes_in_place},
    {"index_copy_", index_copy_codes},
    {"index_put_", index_put_codes},
    {"matmul", matmul_codes},
    {"matmul.out", matmul_codes},
    {"mm", mm_codes},
    {"mm.out", mm_codes},
    {"mv", mv_codes},
    {"mv.out", mv_codes},
    {"addmm", addmm_codes},
    {"addmm.out", addmm_codes},
    {"bmm", bmm_codes},
    {"bmm.out", bmm_codes},
    {"baddbmm", baddbmm_codes},
    {"baddbmm.out", baddbmm_codes},
    {"scaled_dot_product_attention", attend_codes}};

/// Gives the reason if it cannot, and else null.
const char* take_key() {
  if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kKey)) {
    return "another library has taken the dispatch key of packed tensors";
  }
  // They are never taken back, since a static tensor may outlive any owner.
  const auto library = [](const char* name) {
    return new torch::Library(
        torch::Library::IMPL, name, kKey, __FILE__, __LINE__);
  };
  static torch::Library* const all = library("_");
  static torch::Library* const aten = library("aten");
  all->fallback(torch::CppFunction::makeFromBoxedFunction<run_on_floats>());
  for (const char* name : kPassedOn) {
    aten->impl(name, torch::CppFunction::makeFallthrough());
  }
  for (const auto& [name, run] : kOnCodes) {
    aten->impl(
        name,
        torch::CppFunction::makeFromBoxedFunctor(
            std::make_unique<OnCodes>(run)));
  }
  return nullptr;
}

} // namespace

bool is_available() {
  static const char* const obstacle = take_key();
  static std::atomic<bool> has_warned = false;
  if (obstacle && !has_warned.exchange(true)) {
    warn(formatted(
        "{}, so caches hold floats and save nothing. attnquant::KvCache works "
        "without them",
        obstacle));
  }
  return !obstacle;
}

void join_if_packed(const at::Tensor& x) {
  if (is_packed(x)) {
    add_key(x);
  }
}

bool restore(const at::Tensor& buffer, const at::Tensor& clone) {
  spill(buffer, {});
  if (!is_packed(clone)) {
    return false;
  }
  add_key(buffer);
  note_root(buffer);
  // This alias has its own version, so a pending backward pass stays valid.
  buffer.variable_data().copy_(clone);
  return true;
}

} // namespace attnquant::detail::packed
