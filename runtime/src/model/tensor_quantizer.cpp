// The handle that users hold.
#include <attnquant/tensor_quantizer.h>

#include "model/quantizer.h"

namespace attnquant {
namespace {

at::Tensor copy_for_caller(const at::Tensor& table) {
  if (!table.defined()) {
    return table;
  }
  return (table.numel() == 1 ? table.reshape({}) : table)
      .clone(at::MemoryFormat::Contiguous);
}

} // namespace

TensorQuantizer::TensorQuantizer(std::shared_ptr<detail::Quantizer> impl)
    : impl_(std::move(impl)) {}

void TensorQuantizer::bind(
    const detail::Owner& owner, std::string_view name, Placement placement) {
  impl_ = detail::Quantizer::bind(
      owner, std::string(name), detail::Site::of_member(name, placement));
}

Placement TensorQuantizer::placement() const {
  return impl_->site().placement;
}

bool TensorQuantizer::is_enabled() const {
  return impl_->state().setting.enable;
}

at::Tensor TensorQuantizer::amax() const {
  const auto codec = impl_->state().codec;
  return codec ? copy_for_caller(codec->amax()) : at::Tensor();
}

at::Tensor TensorQuantizer::bias() const {
  return copy_for_caller(impl_->state().statistics().bias);
}

} // namespace attnquant
