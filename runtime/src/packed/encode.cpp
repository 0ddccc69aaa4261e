#include "packed/encode.h"

#include "cache/pages.h"
#include "packed/geometry.h"
#include "quant/exact_rows.h"

namespace attnquant::detail::packed {
namespace {

constexpr int64_t kLongAgo = -(int64_t{1} << 60);

int64_t take_order(int64_t tokens) {
  static std::atomic<int64_t> next = 0;
  return next.fetch_add(tokens, std::memory_order_relaxed);
}

class Encoder {
 public:
  Encoder(
      const std::shared_ptr<const Coding>& coding,
      const Codec& codec,
      const at::Tensor& x,
      Age age)
      : coding_(coding),
        cfg_(codec.cfg()),
        tokens_(x.size(kTokenAxis)),
        age_(age) {
    const at::Tensor values = x.strides().back() == 1 ? x : x.contiguous();
    exact_rows_ =
        age == Age::kLeftOver
            ? values
            : to_exact_rows(codec, values, coding->layout().head_axes);
    const at::IntArrayRef planes = x.sizes().slice(0, x.dim() - 2);
    const int64_t longest =
        tokens_ <= page_tokens(INT64_MAX) ? tokens_ : page_tokens(tokens_);
    for (int64_t first = 0; first < tokens_; first += longest) {
      const int64_t count = std::min(longest, tokens_ - first);
      Page page = new_page(coding->shape(), planes, count);
      page.first = first;
      CodeLayout layout = coding->layout();
      page.marks = codec.encode(
          count == tokens_ ? values : values.narrow(kTokenAxis, first, count),
          layout,
          page);
      if (page.marks.defined()) {
        // Garbage is not worth a mark for each value.
        page.marks = age == Age::kLeftOver
                         ? page.marks.any(-1, /*keepdim=*/true).contiguous()
                         : page.marks.contiguous();
      }
      blocks_.push_back(
          std::make_shared<Block>(coding, std::move(page), count));
    }
  }

  const at::Tensor& exact_rows() const {
    return exact_rows_;
  }

  /// `offset` is that of the plane in `exact_rows`. `is_real` has an entry for
  /// each token, or is null.
  Span span(
      int64_t plane,
      int64_t offset,
      int64_t head,
      const bool* is_real,
      int64_t order) const {
    auto line = std::make_shared<Line>();
    line->tokens = tokens_;
    line->format = {coding_, head};
    for (const std::shared_ptr<Block>& block : blocks_) {
      const Page& page = block->page;
      for (int64_t at = page.first, end = 0; at < page.limit(); at = end) {
        end = is_real
                  ? std::find(
                        is_real + at, is_real + page.limit(), !is_real[at]) -
                        is_real
                  : page.limit();
        line->pieces.push_back(
            {.tokens = end - at,
             .block = block,
             .plane = plane,
             .offset = at - page.first,
             .head = head,
             .is_padding = is_real && !is_real[at]});
      }
    }
    if (age_ != Age::kLeftOver) {
      keep_ends(*line, offset, is_real, order);
    }
    return {std::move(line), 0, tokens_};
  }

 private:
  void keep_ends(
      Line& line, int64_t offset, const bool* is_real, int64_t order) const {
    const auto keep = [&](int64_t token, ExactToken::Rank rank) {
      if (!is_real || is_real[token]) {
        const at::Tensor& rows = exact_rows_;
        const std::span row(
            static_cast<const char*>(rows.const_data_ptr()) +
                (offset + token * rows.stride(kTokenAxis)) *
                    rows.element_size(),
            rows.size(-1) * rows.element_size());
        line.exact.push_back(
            {token,
             order + token,
             rank,
             std::make_shared<ExactValues>(coding_, row)});
      }
    };
    int64_t next = 0;
    for (; next < tokens_ && std::ssize(line.exact) < cfg_.keep_first; ++next) {
      keep(next, ExactToken::kPerhapsFirst);
    }
    const int64_t firsts = std::ssize(line.exact);
    for (int64_t token = tokens_ - 1;
         token >= next && std::ssize(line.exact) - firsts < cfg_.keep_last;
         --token) {
      keep(token, ExactToken::kLatest);
    }
    std::reverse(line.exact.begin() + firsts, line.exact.end());
  }

  const std::shared_ptr<const Coding>& coding_;
  const Config& cfg_;
  at::Tensor exact_rows_;
  const int64_t tokens_;
  const Age age_;
  c10::SmallVector<std::shared_ptr<Block>, 1> blocks_;
};

} // namespace

Spans encode_heads(
    const std::shared_ptr<const Coding>& coding,
    const at::Tensor& x,
    const at::Tensor& is_real) {
  const Encoder encoder(coding, *coding->codec(), x, Age::kNew);
  const int64_t tokens = x.size(kTokenAxis);
  const at::IntArrayRef planes = x.sizes().slice(0, x.dim() - 2);
  const Offsets offsets = offsets_of(planes, encoder.exact_rows().strides());
  const Offsets heads = offsets_of(planes, coding->head_strides());
  const at::Tensor flags =
      is_real.defined() ? is_real.expand_as(x.narrow(-1, 0, 1)).contiguous()
                        : is_real;
  const int64_t order = take_order(tokens);
  Spans spans;
  for (int64_t plane = 0; plane < std::ssize(offsets); ++plane) {
    spans.push_back(encoder.span(
        plane,
        offsets[plane],
        heads[plane],
        flags.defined()
            ? static_cast<const bool*>(flags.const_data_ptr()) + plane * tokens
            : nullptr,
        order));
  }
  return spans;
}

Span encode_rows(
    const LineFormat& format,
    const at::Tensor& rows,
    Age age,
    int64_t position) {
  const Coding& coding = *format.coding;
  at::DimVector sizes = coding.one_plane();
  sizes.append({rows.size(0), rows.size(1)});
  const Encoder encoder(
      format.coding, *coding.head(format.head).codec, rows.view(sizes), age);
  return encoder.span(
      0,
      0,
      format.head,
      nullptr,
      age == Age::kNew ? take_order(rows.size(0)) : kLongAgo + position);
}

} // namespace attnquant::detail::packed
