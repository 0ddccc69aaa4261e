#include <attnquant/tensor_quantizer.h>

namespace attnquant {

void detail::make_packable(const at::Tensor& /*buffer*/) {}

at::Tensor unpack(const at::Tensor& tensor) {
  return tensor;
}

} // namespace attnquant
