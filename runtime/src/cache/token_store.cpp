#include "cache/token_store.h"

#include "backend/aten/packing.h"
#include "base/error.h"
#include "cache/attention.h"
#include "quant/exact_rows.h"

namespace attnquant::detail {
namespace {

void require_storable(const Codec& codec, int64_t rank, int64_t head_axes) {
  const Config& cfg = codec.cfg();
  codec.require_codes();
  const Reach scales = Reach::of_scales(cfg, rank);
  if (codec.scheme().has_dynamic_scales &&
      (!scales.within_rows || spans_tokens(cfg, rank, head_axes))) {
    fail(
        "a cache encodes each token as it arrives, so a dynamic scale cannot "
        "span tokens, heads or the batch. Make it static, or give each token "
        "its own with 'block_sizes: {{-1: null}}'");
  }
  // Without an axis for heads, they may be folded into the first.
  const auto is_fixed_in_size = [&](const Reach& reach) {
    return reach.tokens != kWholeAxis ||
           (reach.separates_batch && head_axes > 0 && rank > head_axes + 2);
  };
  if ((!codec.scheme().has_dynamic_scales && is_fixed_in_size(scales)) ||
      (cfg.bias &&
       is_fixed_in_size(Reach::of_bias(*cfg.bias, rank, head_axes)))) {
    fail(
        "a static scale or bias for each token or sequence fits one shape, and "
        "cannot serve a cache. Keep only the head and channel axes, or use "
        "'type: dynamic' for the scales");
  }
}

/// Calls `action(run, part, position)` with the part of `x` that each run
/// covers.
template <typename Action>
void for_each_part(
    const Pages& pages,
    int64_t position,
    const at::Tensor& x,
    const Action& action) {
  const int64_t tokens = x.size(kTokenAxis);
  // ATen makes several temporaries of a part's size.
  const int64_t longest = x.is_cpu() ? tokens : tile_for(tokens);
  int64_t done = 0;
  for (const auto& [page, offset, count] :
       pages.runs(position, position + tokens)) {
    for (int64_t first = 0; first < count; first += longest) {
      const PageRun run{page, offset + first, std::min(longest, count - first)};
      action(
          run,
          run.tokens == tokens ? x : x.narrow(kTokenAxis, done, run.tokens),
          position + done);
      done += run.tokens;
    }
  }
}

} // namespace

Packing packing_of(const Scheme& scheme) {
  return {scheme.code_bits, scheme.code_bits};
}

Codes shape_of_pages(
    const Codec* codec, const at::Tensor& x, int64_t head_axes) {
  const StorageMode mode;
  const auto plane = [&](int64_t width, at::ScalarType type) {
    at::DimVector sizes(x.sizes().slice(0, x.dim() - 2));
    sizes.append({0, width});
    // Not every operator takes every dtype of one byte.
    return at::empty(
        sizes,
        x.options().dtype(c10::elementSize(type) == 1 ? at::kByte : type));
  };
  if (!codec) {
    return {plane(x.size(-1), x.scalar_type())};
  }
  // First, so that an axis out of range is reported with the real sizes.
  const int64_t blocks =
      Groups::of_scales(codec->cfg(), x.sizes()).shape.back();
  require_storable(*codec, x.dim(), head_axes);
  const Scheme& scheme = codec->scheme();
  const Packing packing = packing_of(scheme);
  Codes shape{plane(packing.row_bytes(x.size(-1)), at::kByte)};
  if (scheme.has_dynamic_scales) {
    shape.scale = plane(blocks, scale_type(scheme.grid));
    shape.zero_point = scheme.zero_point_bits > 0
                           ? plane(packing.zero_point_bytes(blocks), at::kByte)
                           : at::Tensor();
  }
  return shape;
}

TokenStore::TokenStore(
    std::shared_ptr<const Codec> codec, const at::Tensor& x, const Room& room)
    : codec_(std::move(codec)),
      dtype_(x.scalar_type()),
      channels_(x.size(3)),
      pages_(shape_of_pages(codec_.get(), x, /*head_axes=*/1), room) {
  if (!codec_) {
    return;
  }
  codec_ = {codec_, &codec_->on(x.device())};
  layout_.packing = packing_of(codec_->scheme());
  if (codec_->scheme().keeps_tokens) {
    const StorageMode mode;
    const int bits = codec_->scheme().exact_bits;
    exact_ = {
        at::empty(
            {x.size(0),
             x.size(1),
             0,
             bits > 0 ? exact_row_bytes(channels_, bits) : channels_},
            x.options().dtype(bits > 0 ? at::kByte : dtype_)),
        at::empty({x.size(0), 0}, x.options().dtype(at::kLong)),
        std::max<int64_t>(codec_->cfg().keep_first - room.position, 0)};
    last_slots_ =
        std::min(codec_->cfg().keep_last, room.window.value_or(INT64_MAX));
  }
}

TokenStore TokenStore::clone() const {
  const StorageMode mode;
  TokenStore copy = *this;
  copy.pages_ = pages_.clone();
  if (exact_.values.defined()) {
    copy.exact_.values = exact_.values.clone();
    copy.exact_.positions = exact_.positions.clone();
  }
  return copy;
}

int64_t TokenStore::nbytes() const {
  int64_t bytes =
      pages_.nbytes() + bytes_of(exact_.values) + bytes_of(exact_.positions);
  if (codec_) {
    bytes += bytes_of(codec_->scales().from_grid) +
             bytes_of(codec_->tensor_scale()) +
             bytes_of(codec_->statistics().bias) +
             bytes_of(codec_->statistics().balance);
    bytes += codec_->scales().zero_point.defined()
                 ? codec_->scales().zero_point.numel() *
                       codec_->scheme().zero_point_bits / 8
                 : 0;
  }
  return bytes;
}

int64_t TokenStore::float_bytes() const {
  return c10::multiply_integers(sizes(pages_.size())) *
         static_cast<int64_t>(c10::elementSize(dtype_));
}

std::array<int64_t, 4> TokenStore::sizes(int64_t tokens) const {
  const at::IntArrayRef shape = pages_.shape().bytes.sizes();
  return {shape[0], shape[1], tokens, channels_};
}

void TokenStore::write(const at::Tensor& x, const at::Tensor& is_real) {
  pages_.make_room(x.size(kTokenAxis));
  for_each_part(
      pages_,
      pages_.end(),
      x,
      [&](const PageRun& run, const at::Tensor& part, int64_t position) {
        if (!codec_) {
          run.page->bytes.narrow(kTokenAxis, run.offset, run.tokens)
              .copy_(part);
          return;
        }
        const at::Tensor is_nan =
            codec_->encode(part, layout_, *run.page, run.offset);
        if (is_nan.defined() && x.is_cpu()) {
          pages_.mark(position, is_nan);
        } else if (is_nan.defined() && codec_->grid().loses_nan()) {
          // Another device marks all the time, so it gets only a byte for each
          // row.
          pages_.mark(position, is_nan.any(-1, /*keepdim=*/true));
        }
      });
  if (!codec_ && is_real.defined()) {
    pages_.mark(pages_.end(), ~is_real);
  }
}

void TokenStore::commit(const at::Tensor& x, const at::Tensor& is_real) {
  if (exact_.first_slots + last_slots_ > 0) {
    keep_exact(x, is_real);
  }
  pages_.grow(x.size(kTokenAxis));
}

void TokenStore::keep_exact(const at::Tensor& x, const at::Tensor& is_real) {
  const int64_t most = exact_.first_slots + last_slots_;
  const int64_t tokens = pages_.end() + x.size(kTokenAxis);
  if (const int64_t slots = exact_.positions.size(1);
      slots < std::min(most, tokens)) {
    const StorageMode mode;
    const int64_t more = std::min(most, with_spare_room(tokens)) - slots;
    exact_.values =
        at::constant_pad_nd(exact_.values, {0, 0, 0, more}).contiguous();
    exact_.positions = at::constant_pad_nd(exact_.positions, {0, more}, -1);
  }
  Backend::of(x).keep_exact(
      exact_,
      to_exact_rows(*codec_, x, layout_.head_axes),
      is_real,
      pages_.end());
}

void TokenStore::hold(int64_t begin, int64_t end) {
  if (exact_.positions.defined() && end < pages_.end()) {
    exact_.positions.masked_fill_(exact_.positions >= end, -1);
  }
  pages_.hold(begin, end);
}

void TokenStore::select(const at::Tensor& indices) {
  pages_.select(indices);
  if (exact_.values.defined()) {
    const StorageMode mode;
    exact_.values = exact_.values.index_select(0, indices);
    exact_.positions = exact_.positions.index_select(0, indices);
  }
}

at::Tensor TokenStore::read(int64_t begin, int64_t end) const {
  const std::array<int64_t, 4> shape = sizes(end - begin);
  const int64_t count = shape[0] * shape[1] * shape[2];
  const at::Tensor rows = at::empty(
      {count + 1, channels_}, pages_.shape().bytes.options().dtype(dtype_));
  at::Tensor values = rows.narrow(0, 0, count).view(shape);
  for_each_part(
      pages_,
      begin,
      values,
      [&](const PageRun& run, const at::Tensor& part, int64_t) {
        if (codec_) {
          codec_->decode(*run.page, layout_, part, run.offset);
        } else {
          part.copy_(
              run.page->bytes.narrow(kTokenAxis, run.offset, run.tokens));
        }
      });
  if (const at::Tensor is_nan =
          codec_ ? pages_.marks(begin, end) : at::Tensor();
      is_nan.defined()) {
    values.masked_fill_(is_nan, NAN);
  }
  if (bytes_of(exact_.values) > 0) {
    overlay_exact(rows, begin, end);
  }
  return values;
}

void TokenStore::overlay_exact(
    const at::Tensor& rows, int64_t begin, int64_t end) const {
  const auto [batch, heads, tokens, channels] = sizes(end - begin);
  const at::Tensor token = exact_.positions.unsqueeze(1) - begin;
  const at::Tensor first_row =
      at::arange(batch * heads, token.options()).view({batch, heads, 1}) *
      tokens;
  const at::Tensor row =
      (first_row + token)
          .masked_fill((token < 0) | (token >= tokens), rows.size(0) - 1);
  const at::Tensor values = from_exact_rows(
      *codec_, exact_.values, layout_.head_axes, channels_, dtype_);
  rows.index_copy_(0, row.flatten(), values.flatten(0, 2));
}

at::Tensor TokenStore::is_real(int64_t begin, int64_t end) const {
  const at::Tensor is_padding = pages_.marks(begin, end);
  return is_padding.defined() ? ~is_padding : is_padding;
}

at::Tensor TokenStore::real_before(int64_t position) const {
  const int64_t batch = sizes(0)[0];
  if (codec_ && exact_.values.defined()) {
    const at::Tensor firsts = exact_.positions.slice(1, 0, exact_.first_slots);
    return ((firsts >= 0) & (firsts < position)).sum(1).view({batch, 1, 1, 1}) +
           (codec_->cfg().keep_first - exact_.first_slots);
  }
  const at::Tensor all = at::full(
      {batch, 1, 1, 1},
      position,
      pages_.shape().bytes.options().dtype(at::kLong));
  const at::Tensor is_padding =
      codec_ ? at::Tensor() : pages_.marks(pages_.begin(), position);
  return is_padding.defined()
             ? all - is_padding.sum(kTokenAxis, /*keepdim=*/true)
             : all;
}

std::optional<Cached> TokenStore::for_backend() const {
  const std::optional<RowWork> work =
      codec_ && !pages_.has_marks() ? codec_->as_rows(sizes(1), dtype_, layout_)
                                    : std::nullopt;
  if (codec_ && !work) {
    return std::nullopt;
  }
  return Cached{
      dtype_,
      channels_,
      pages_.shape(),
      pages_.runs(pages_.begin(), pages_.end()),
      work,
      exact_.values.defined() ? &exact_ : nullptr,
      pages_.begin()};
}

} // namespace attnquant::detail
