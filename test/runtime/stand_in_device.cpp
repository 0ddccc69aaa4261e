#include "stand_in_device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <set>

namespace attnquant::test {
namespace {

using at::Tensor;

Traffic traffic;
int64_t live_bytes = 0;
/// The stand-in's own copies, for the CPU's kernels, are no traffic.
int operator_depth = 0;

struct Memory final : c10::Allocator {
  using Block = std::vector<char>;

  c10::DataPtr allocate(size_t bytes) override {
    auto* block = new Block(std::max<size_t>(bytes, 1), '\xff');
    live_bytes += std::ssize(*block);
    traffic.peak_bytes = std::max(traffic.peak_bytes, live_bytes);
    const auto release = [](void* context) {
      const std::unique_ptr<Block> owned(static_cast<Block*>(context));
      live_bytes -= std::ssize(*owned);
    };
    return {block->data(), block, release, kStandIn};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} memory;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

Tensor empty(
    at::IntArrayRef sizes,
    std::optional<at::ScalarType> type,
    std::optional<at::Layout>,
    std::optional<at::Device>,
    std::optional<bool>,
    std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(
      sizes, &memory, kKeys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(
    at::IntArrayRef sizes,
    at::IntArrayRef strides,
    std::optional<at::ScalarType> type,
    std::optional<at::Layout>,
    std::optional<at::Device>,
    std::optional<bool>) {
  return at::detail::empty_strided_generic(
      sizes, strides, &memory, kKeys, c10::dtype_or_default(type));
}

const Tensor& resize(
    const Tensor& t, at::IntArrayRef sizes, std::optional<at::MemoryFormat>) {
  if (t.sizes() != sizes) {
    const Tensor fresh = at::empty(sizes, t.options());
    t.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    t.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, fresh.strides(), 0);
  }
  return t; // NOLINT(bugprone-return-const-ref-from-parameter): ATen's schema.
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  if (operator_depth == 0) {
    traffic.copies_from_host += from.is_cpu();
    traffic.syncs += to.is_cpu();
  }
  const auto on_host = [](const Tensor& t) {
    return t.is_cpu()
               ? t
               : at::from_blob(
                     t.data_ptr(), t.sizes(), t.strides(), t.scalar_type());
  };
  if (to.numel() > 0) {
    on_host(to).copy_(on_host(from));
  }
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> waiting{
      "aten::_local_scalar_dense",
      "aten::equal",
      "aten::masked_select",
      "aten::nonzero"};
  const std::string& name = op.schema().name();
  for (const c10::IValue& argument :
       torch::jit::last(*stack, op.schema().arguments().size())) {
    argument.visit([&](const c10::IValue& value) {
      const bool is_host_array = value.isTensor() &&
                                 value.toTensor().is_cpu() &&
                                 value.toTensor().dim() > 0;
      TORCH_CHECK(!is_host_array, name, " got tensors of two devices");
      return false;
    });
  }
  if (name == "aten::histc") {
    at::globalContext().alertNotDeterministic(name); // As on CUDA.
  }
  traffic.syncs += operator_depth == 0 && waiting.contains(name);
  ++operator_depth;
  const auto leave = c10::make_scope_exit([] { --operator_depth; });
  at::native::cpu_fallback(op, stack);
}

} // namespace

C10_REGISTER_GUARD_IMPL(
    PrivateUse1, c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1>);

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

Traffic traffic_of(const std::function<void()>& action) {
  const int64_t before = live_bytes;
  traffic = {.peak_bytes = before};
  action();
  traffic.peak_bytes -= before;
  return traffic;
}

} // namespace attnquant::test
