#include "packed/coding.h"

#include "base/error.h"
#include "cache/token_store.h"

#include <c10/util/strides.h>

namespace attnquant::detail::packed {

std::shared_ptr<const Coding> Coding::of(
    Quantizer& quantizer, const at::Tensor& x, int64_t head_axes) {
  std::shared_ptr<const Coding> coding = quantizer.coding();
  if (!coding || coding->source_ != quantizer.storage_codec() ||
      coding->dtype_ != x.scalar_type() || coding->channels_ != x.size(-1) ||
      std::ssize(coding->head_strides_) != x.dim() - 2 ||
      coding->layout_.head_axes != head_axes) {
    coding = std::make_shared<Coding>(quantizer, x, head_axes);
    quantizer.keep_coding(coding);
  }
  return coding;
}

Coding::Coding(const at::Tensor& x)
    : dtype_(x.scalar_type()),
      channels_(x.size(-1)),
      heads_(1),
      shape_(shape_of_pages(nullptr, x, 0)) {}

Coding::Coding(Quantizer& quantizer, const at::Tensor& x, int64_t head_axes)
    : quantizer_(
          std::static_pointer_cast<Quantizer>(quantizer.shared_from_this())),
      tally_(quantizer.shared_tally()),
      source_(quantizer.storage_codec()),
      codec_(source_, &source_->on(at::kCPU)),
      dtype_(x.scalar_type()),
      channels_(x.size(-1)),
      head_strides_(x.dim() - 2),
      layout_{packing_of(codec_->scheme()), head_axes} {
  if (codec_->scheme().leaves_rotated) {
    // The model goes on in the rotated basis, so its tokens arrive in that.
    Config cfg = codec_->cfg();
    cfg.rotate.reset();
    codec_ = std::make_shared<Codec>(cfg, codec_->statistics());
  }
  try {
    shape_ = shape_of_pages(codec_.get(), x, head_axes);
    split_tables(x);
  } catch (const c10::Error& error) {
    obstacle_ = error.msg();
  }
}

void Coding::split_tables(const at::Tensor& x) {
  const int64_t axes = x.dim() - 2;
  Statistics tables = codec_->statistics();
  at::DimVector extents(axes, 1);
  for (const StatisticKey& key : statistic_keys()) {
    const at::Tensor& table = tables.*key.member;
    for (int64_t i = 1; table.defined() && i <= std::min(axes, table.dim() - 2);
         ++i) {
      if (const int64_t size = table.size(-2 - i); size > 1) {
        if (size != x.size(-2 - i)) {
          fail("its static scales do not go head by head");
        }
        extents[axes - i] = size;
      }
    }
  }
  head_strides_ = c10::contiguous_strides(extents);
  for (int64_t axis = 0; axis < axes; ++axis) {
    head_strides_[axis] *= extents[axis] > 1;
  }

  const int64_t heads = c10::multiply_integers(extents);
  at::DimVector row = one_plane();
  row.append({1, channels_});
  for (int64_t head = 0; head < heads; ++head) {
    Statistics own = tables;
    for (const StatisticKey& key : statistic_keys()) {
      if (at::Tensor& table = own.*key.member;
          table.defined() && table.dim() > 2) {
        at::DimVector sizes(std::max<int64_t>(table.dim() - x.dim(), 0), 1);
        sizes.append(extents);
        sizes.append({table.size(-2), table.size(-1)});
        table = table.expand(sizes).flatten(0, -3)[head].contiguous();
      }
    }
    const auto codec =
        heads == 1 ? codec_ : std::make_shared<Codec>(codec_->cfg(), own);
    heads_.push_back({codec, codec->as_rows(row, dtype_, layout_)});
  }
}

bool Coding::is_current() const {
  const std::shared_ptr<Quantizer> owner = quantizer();
  return owner && owner->storage_codec() == source_;
}

bool Coding::is_like(const Coding& other) const {
  return this == &other ||
         (source_ == other.source_ && tally_ == other.tally_ &&
          dtype_ == other.dtype_ && head_strides_ == other.head_strides_);
}

} // namespace attnquant::detail::packed
