// Where a program's tensors become packed, and ordinary again.
#include <attnquant/tensor_quantizer.h>

#include "base/error.h"
#include "model/strays.h"
#include "model/token_mask.h"
#include "packed/dispatch.h"
#include "packed/encode.h"
#include "packed/internals.h"
#include "packed/notices.h"
#include "packed/operators.h"
#include "packed/sheet.h"
#include "quant/fake_quant.h"
#include "scheme/layout.h"

namespace attnquant {
namespace detail::packed {
namespace {

/// `x` is [..., token, channel].
at::Tensor packed_tokens(
    Quantizer& quantizer,
    const std::shared_ptr<const Coding>& coding,
    const at::Tensor& x) {
  const at::Tensor is_real =
      coding->codec()->scheme().keeps_tokens
          ? real_tokens(
                quantizer.path(),
                x,
                mask_use_at(quantizer.site(), MaskUse::kWarn))
          : at::Tensor();
  const at::Tensor values =
      unrounded(x.requires_grad() ? x.detach() : x, quantizer.config());
  const Axes axes{x.dim() - 2, x.dim() - 1};
  at::DimVector strides = strides_like(x);
  if (x.size(axes.token) == 1) {
    // Any stride would do. This one is the most likely to survive a `view`.
    strides[axes.token] = x.size(axes.channel);
  }
  ++coding->tally()->steps;
  return tensor_of(
      {x.sizes(), strides, x.scalar_type(), axes},
      encode_heads(coding, values, is_real));
}

/// Undefined, with a reason, if these tokens must stay floats.
at::Tensor try_to_pack(
    Quantizer& quantizer,
    const at::Tensor& x,
    std::string_view letters,
    std::string& obstacle) {
  if (!is_cpu_floats(x) || at::tracer::impl::is_dispatch_enabled()) {
    obstacle = "only plain CPU tensors are packed, and not while tracing";
    return {};
  }
  const Layout layout(letters, x.sizes());
  const at::Tensor canonical = layout.to_canonical(x);
  if (canonical.dim() < 2 || canonical.size(-1) < 2) {
    obstacle = "its tokens have no channels";
    return {};
  }
  const auto coding = Coding::of(quantizer, canonical, layout.head_axes());
  obstacle = coding->obstacle();
  return obstacle.empty()
             ? layout.to_caller(packed_tokens(quantizer, coding, canonical))
             : at::Tensor();
}

C10_NOINLINE at::Tensor pack_tokens(
    Quantizer& quantizer,
    const at::Tensor& input,
    std::string_view letters,
    Caller caller) {
  if (!input.defined() || input.numel() == 0 || !input.is_floating_point() ||
      !is_available()) {
    return quantizer.forward(input, letters, caller);
  }
  const at::Tensor x = floats_of(input, "a quantizer").resolve_neg();
  const bool keeps_tokens = quantizer.storage_codec()->scheme().keeps_tokens;
  std::string obstacle;
  if (needs_gradient(x)) {
    obstacle = formatted(
        "its tokens need a gradient{}. For inference, use torch::NoGradGuard",
        keeps_tokens ? ", and the exact ones of each call stay exact" : "");
  } else {
    at::Tensor y = at_place(quantizer.path(), [&] {
      at::Tensor result = try_to_pack(quantizer, x, letters, obstacle);
      if (!result.defined() && keeps_tokens) {
        fail(
            "at the cache, keep_first and keep_last need packed tensors, but "
            "{}. Use attnquant::KvCache, or rewrite without --pack",
            obstacle);
      }
      return result;
    });
    if (y.defined()) {
      CacheTotals::note_new_tokens();
      if (StrayWatch::any_active()) {
        quantizer.forward(x, letters, caller); // For those who measure.
      }
      return y;
    }
  }
  at::Tensor y = quantizer.forward(x, letters, caller);
  warn_once(
      quantizer,
      obstacle,
      formatted(
          "{}:{}: the cache behind {} holds floats and saves nothing: {}",
          caller.file_name(),
          caller.line(),
          quantizer.path(),
          obstacle));
  return y;
}

} // namespace
} // namespace detail::packed

at::Tensor TensorQuantizer::operator()(
    const at::Tensor& x, std::string_view layout, Caller caller) const {
  detail::Quantizer& called = impl_->in_scope();
  return called.packs() ? detail::packed::pack_tokens(called, x, layout, caller)
                        : called.forward(x, layout, caller);
}

void detail::make_packable(const at::Tensor& buffer) {
  using namespace packed;
  if (!Sheet::of(buffer)) {
    if (!Quantizer::any_packs() || !is_cpu_floats(buffer) || !is_available()) {
      return;
    }
    note_root(buffer);
  }
  add_key(buffer);
  if (buffer.is_view()) {
    add_key(at::Tensor(buffer._base()));
  }
}

at::Tensor unpack(const at::Tensor& tensor) {
  return detail::packed::floats_of(tensor, detail::packed::kUnpack);
}

} // namespace attnquant
