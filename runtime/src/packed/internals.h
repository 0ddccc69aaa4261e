// All that packed tensors take from LibTorch beyond its public interface.
#pragma once

#include "base/libtorch.h"

namespace attnquant::detail::packed {

/// It lies above autograd, so it sees matmul and attention whole, in any mode.
/// Views of a tensor inherit it.
inline constexpr c10::DispatchKey kKey =
    c10::DispatchKey::TESTING_ONLY_GenericWrapper;

inline void* context_of(c10::StorageImpl& storage, c10::DeleterFnPtr deleter) {
  const at::DataPtr& data = storage._mutable_data_ptr_no_checks();
  return data.get_deleter() == deleter ? data.get_context() : nullptr;
}

/// Replaces the memory by a null pointer with a context. Any access then fails,
/// with this message where LibTorch takes one.
void lock_data(
    c10::StorageImpl& storage, at::DataPtr context, const char* message);
void unlock_data(c10::StorageImpl& storage, at::DataPtr data);

/// Also of a locked storage.
inline size_t nbytes_of(const c10::StorageImpl& storage) {
  return storage.sym_nbytes().expect_int();
}

/// `x` must have one.
inline c10::StorageImpl& storage_of(const at::Tensor& x) {
  return *x.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

inline bool has_key(const at::Tensor& x) {
  return x.key_set().has(kKey);
}

inline void add_key(const at::Tensor& x) {
  // A tensor's keys have no setter.
  struct Access : c10::TensorImpl {
    static auto keys() {
      return &Access::key_set_;
    }
  };
  if (!has_key(x)) {
    c10::DispatchKeySet& keys = x.unsafeGetTensorImpl()->*Access::keys();
    keys = keys.add(kKey);
  }
}

/// Whether it is a strided CPU tensor of 16 bits or more, and no wrapper.
inline bool is_cpu_floats(const at::Tensor& x) {
  constexpr c10::DispatchKeySet kUsual(
      {c10::DispatchKey::CPU,
       c10::DispatchKey::ADInplaceOrView,
       c10::DispatchKey::AutogradCPU,
       c10::DispatchKey::AutocastCPU,
       kKey});
  return x.defined() && kUsual.isSupersetOf(x.key_set()) && x.has_storage() &&
         x.is_floating_point() && x.element_size() >= 2;
}

/// A new tensor, of no graph, that has only these keys besides the usual ones.
inline at::Tensor tensor_on(
    c10::Storage storage,
    c10::DispatchKeySet keys,
    at::ScalarType dtype,
    at::IntArrayRef sizes,
    at::IntArrayRef strides,
    int64_t offset = 0) {
  at::Tensor x = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage),
      keys | c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  x.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return x;
}

} // namespace attnquant::detail::packed
