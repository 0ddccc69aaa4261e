#include "packed/line.h"

#include "cache/pages.h"
#include "quant/exact_rows.h"

#include <algorithm>
#include <cstring>

namespace attnquant::detail::packed {
namespace {

/// `Word` has the size of a value. Either sign of zero counts.
template <typename Word>
bool are_zeros(const char* row, int64_t channels) {
  Word bits = 0;
  for (int64_t i = 0; i < channels; ++i) {
    Word value = 0;
    std::memcpy(&value, row + i * sizeof(Word), sizeof(Word));
    bits |= value;
  }
  return static_cast<Word>(bits << 1) == 0;
}

/// One plane of a page's tensor, with an axis of 1 for each of `axes`.
at::Tensor plane_of(const at::Tensor& t, int64_t plane, at::DimVector axes) {
  if (!t.defined()) {
    return t;
  }
  const at::IntArrayRef sizes = t.sizes().slice(t.dim() - 2);
  const int64_t entries = sizes[0] * sizes[1];
  at::DimVector strides(axes.size(), entries);
  strides.append({t.stride(-2), t.stride(-1)});
  axes.append(sizes.begin(), sizes.end());
  return t.as_strided(axes, strides, plane * entries);
}

/// `out` has the dtype of the piece.
void decode_piece(const Piece& piece, int64_t skipped, const at::Tensor& out) {
  const Coding& coding = *piece.block->coding;
  const Page& page = piece.block->page;
  const int64_t first = piece.offset + skipped;
  const auto rows_of = [&](const at::Tensor& t) {
    return plane_of(t, piece.plane, {}).narrow(0, first, out.size(0));
  };
  if (!coding.codec()) {
    out.copy_(rows_of(page.bytes));
    return;
  }
  const auto own = [&](const at::Tensor& t) {
    return plane_of(t, piece.plane, coding.one_plane());
  };
  at::DimVector sizes = coding.one_plane();
  sizes.append({out.size(0), out.size(1)});
  coding.head(piece.head)
      .codec->decode(
          {own(page.bytes), own(page.scale), own(page.zero_point)},
          coding.layout(),
          out.view(sizes),
          first);
  if (page.marks.defined()) {
    out.masked_fill_(rows_of(page.marks), NAN);
  }
}

/// Overwrites the rows of exact tokens in `out`, whose first has `position`.
void overlay_exact(
    const Piece& piece,
    c10::ArrayRef<ExactToken> tokens,
    int64_t position,
    const at::Tensor& out) {
  if (tokens.empty()) {
    return;
  }
  const Coding& coding = *piece.block->coding;
  const auto width = std::ssize(tokens.front().values->bytes);
  at::DimVector sizes = coding.one_plane();
  sizes.append({std::ssize(tokens), width});
  const at::Tensor rows = at::empty(sizes, at::kByte);
  char* to = static_cast<char*>(rows.mutable_data_ptr());
  for (const ExactToken& token : tokens) {
    to = std::ranges::copy(token.values->bytes, to).out;
  }
  const at::Tensor values = from_exact_rows(
      *coding.head(piece.head).codec,
      rows,
      coding.layout().head_axes,
      coding.channels(),
      coding.dtype());
  const int64_t row_bytes = coding.channels() * out.element_size();
  const char* from = static_cast<const char*>(values.const_data_ptr());
  for (const ExactToken& token : tokens) {
    std::memcpy(
        static_cast<char*>(out.mutable_data_ptr()) +
            (token.position - position) * row_bytes,
        from,
        row_bytes);
    from += row_bytes;
  }
}

} // namespace

Block::Block(std::shared_ptr<const Coding> coding, Page page, int64_t used)
    : coding(std::move(coding)), page(std::move(page)), used(used) {
  this->coding->count_bytes(bytes_of(this->page));
}

Block::~Block() {
  coding->count_bytes(-bytes_of(page));
}

ExactValues::ExactValues(
    std::shared_ptr<const Coding> coding, std::span<const char> row)
    : coding(std::move(coding)), bytes(row.begin(), row.end()) {
  this->coding->count_bytes(std::ssize(bytes));
}

ExactValues::~ExactValues() {
  coding->count_bytes(-std::ssize(bytes));
}

c10::ArrayRef<ExactToken> Span::exact(int64_t begin, int64_t end) const {
  if (!line) {
    return {};
  }
  const auto from = [&](int64_t position) {
    return std::ranges::lower_bound(
        line->exact, first + position, {}, &ExactToken::position);
  };
  return {from(begin), from(end)};
}

int64_t page_tokens(int64_t line_tokens) {
  constexpr int64_t kTile = 128;
  return std::clamp(line_tokens / 16 / kTile * kTile, kTile, 4 * kTile);
}

Span span_of_floats(const at::Tensor& rows) {
  const at::Tensor x = rows.contiguous();
  const int64_t tokens = x.size(0);
  const int64_t row_bytes = x.size(1) * x.element_size();
  const auto* data = static_cast<const char*>(x.const_data_ptr());
  const auto test = x.element_size() == 2   ? are_zeros<uint16_t>
                    : x.element_size() == 4 ? are_zeros<uint32_t>
                                            : are_zeros<uint64_t>;
  const auto is_zero = [&, channels = x.size(1)](int64_t token) {
    return test(data + token * row_bytes, channels);
  };

  auto line = std::make_shared<Line>();
  line->tokens = tokens;
  std::shared_ptr<const Coding> coding;
  for (int64_t begin = 0, end = 0; begin < tokens; begin = end) {
    const bool are_blank = is_zero(begin);
    for (end = begin + 1; end < tokens && is_zero(end) == are_blank;) {
      ++end;
    }
    Piece& piece = line->pieces.emplace_back(Piece{end - begin});
    if (!are_blank) {
      coding = coding ? coding : std::make_shared<Coding>(x);
      Page page = new_page(coding->shape(), {}, piece.tokens);
      std::memcpy(
          page.addresses[0],
          data + begin * row_bytes,
          piece.tokens * row_bytes);
      piece.block =
          std::make_shared<Block>(coding, std::move(page), piece.tokens);
    }
  }
  return {coding ? std::move(line) : nullptr, 0, tokens};
}

void decode_span(const Span& span, const at::Tensor& out) {
  if (!span.line) {
    out.zero_();
  }
  span.for_each_piece([&](const Piece& piece,
                          int64_t skipped,
                          int64_t position,
                          int64_t tokens) {
    const at::Tensor part = out.narrow(0, position, tokens);
    if (!piece.block) {
      part.zero_();
      return;
    }
    const at::ScalarType dtype = piece.block->coding->dtype();
    const at::Tensor rows =
        dtype == out.scalar_type() ? part : at::empty(part.sizes(), dtype);
    decode_piece(piece, skipped, rows);
    overlay_exact(
        piece,
        span.exact(position, position + tokens),
        span.first + position,
        rows);
    if (!rows.is_same(part)) {
      part.copy_(rows);
    }
    if (piece.factor != 1) {
      part.mul_(piece.factor);
    }
  });
}

Span scaled(const Span& span, double factor) {
  if (!span.line) {
    return span;
  }
  auto line = std::make_shared<Line>(*span.line);
  for (Piece& piece : line->pieces) {
    piece.factor *= factor;
  }
  return {std::move(line), span.first, span.tokens};
}

} // namespace attnquant::detail::packed
