// LibTorch can lock a storage against writes from 2.4 on, and against reads
// too from 2.6 on. It offers a way to unlock one only from 2.12 on.
#include "packed/internals.h"

namespace attnquant::detail::packed {

#if ATTNQUANT_TORCH_BEFORE(12)
// An explicit instantiation may name a private member.
void set_flags(c10::StorageImpl& storage, bool is_locked);
template <auto... kFlags>
struct LockFlags {
  friend void set_flags(c10::StorageImpl& storage, bool is_locked) {
    ((storage.*kFlags = is_locked), ...);
  }
};
#endif

#if ATTNQUANT_TORCH_BEFORE(6)
// The second flag makes `nbytes` throw. That stops torch::save, which would go
// on to read a null pointer.
template struct LockFlags<
    &c10::StorageImpl::throw_on_mutable_data_ptr_,
    &c10::StorageImpl::size_bytes_is_heap_allocated_>;
#elif ATTNQUANT_TORCH_BEFORE(12)
template struct LockFlags<&c10::StorageImpl::throw_on_immutable_data_ptr_>;
#endif

void lock_data(
    c10::StorageImpl& storage,
    at::DataPtr context,
    [[maybe_unused]] const char* message) {
#if ATTNQUANT_TORCH_BEFORE(6)
  set_flags(storage, true);
#else
  storage.release_data_and_set_meta_custom_data_ptr_error_msg_(message);
#endif
  storage.set_data_ptr_noswap(std::move(context));
}

void unlock_data(c10::StorageImpl& storage, at::DataPtr data) {
#if ATTNQUANT_TORCH_BEFORE(12)
  set_flags(storage, false);
#else
  storage.clear_data_ptr_access_error_msg_();
#endif
  storage.set_data_ptr_noswap(std::move(data));
}

} // namespace attnquant::detail::packed
