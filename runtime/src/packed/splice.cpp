#include "packed/splice.h"

#include "cache/pages.h"

#include <algorithm>
#include <cstring>

namespace attnquant::detail::packed {
namespace {

/// `to` has one plane.
void copy_rows(const Piece& from, const Page& to, int64_t offset) {
  const Page& page = from.block->page;
  const int64_t row = page.bytes.size(-1) * page.bytes.element_size();
  std::memcpy(
      to.addresses[0] + offset * row,
      page.addresses[0] + (from.plane * page.capacity + from.offset) * row,
      from.tokens * row);
  for (const auto& [index, table] :
       {std::pair(1, &page.scale), std::pair(2, &page.zero_point)}) {
    const int64_t entries = table->defined() ? table->size(-1) : 0;
    for (int64_t entry = 0; entry < entries; ++entry) {
      const int64_t bytes = table->element_size();
      const int64_t column = from.plane * entries + entry;
      std::memcpy(
          to.addresses[index] + (entry * to.capacity + offset) * bytes,
          page.addresses[index] +
              (column * page.capacity + from.offset) * bytes,
          from.tokens * bytes);
    }
  }
}

LineFormat format_for(c10::ArrayRef<Part> parts) {
  const LineFormat* found = nullptr;
  for (const auto& [span, age] : parts) {
    if (span.coding() && (!found || age == Age::kNew) &&
        span.coding()->is_current()) {
      found = &span.line->format;
    }
  }
  return found ? *found : LineFormat();
}

class Splicer {
 public:
  Splicer(Line& line, bool arrive) : line_(line), arrive_(arrive) {}

  void add(const Span& span, Age age) {
    is_in_buffer_ |= age == Age::kLeftOver;
    if (!span.line && span.tokens > 0) {
      place({span.tokens}, age);
    }
    span.for_each_piece([&](const Piece& piece,
                            int64_t skipped,
                            int64_t position,
                            int64_t tokens) {
      const Coding* coding = line_.format.coding.get();
      if (arrive_ && coding && piece.block && !piece.has_codes()) {
        const at::Tensor rows =
            at::empty({tokens, coding->channels()}, coding->dtype());
        decode_span(span.part(position, position + tokens), rows);
        add(encode_rows(line_.format, rows, age, line_.tokens), age);
        return;
      }
      for (const ExactToken& token : span.exact(position, position + tokens)) {
        line_.exact.emplace_back(token).position +=
            line_.tokens - span.first - position;
      }
      Piece part = piece;
      part.offset += skipped;
      part.tokens = tokens;
      place(std::move(part), age);
    });
  }

  /// Leaves only the first and the latest tokens exact.
  void settle() {
    const Coding* coding = line_.format.coding.get();
    if (!arrive_ || !coding || !coding->codec()->scheme().keeps_tokens) {
      return;
    }
    const Config& cfg = coding->codec()->cfg();
    const int64_t end_of_firsts = position_after(cfg.keep_first);
    // Where a cat puts new tokens in front, positions do not show the first.
    const bool is_prepended =
        !is_in_buffer_ &&
        !std::ranges::is_sorted(line_.exact, {}, &ExactToken::order);
    if (is_prepended) {
      std::ranges::sort(line_.exact, {}, &ExactToken::order);
    }
    int64_t firsts = 0;
    c10::SmallVector<int64_t, 32> orders;
    for (ExactToken& token : line_.exact) {
      const bool is_first =
          token.rank == ExactToken::kFirst ||
          (token.rank == ExactToken::kPerhapsFirst &&
           (is_prepended ? orders.empty() : token.position < end_of_firsts));
      token.rank = is_first && firsts++ < cfg.keep_first ? ExactToken::kFirst
                                                         : ExactToken::kLatest;
      if (token.rank == ExactToken::kLatest) {
        orders.push_back(token.order);
      }
    }
    if (is_prepended) {
      std::ranges::sort(line_.exact, {}, &ExactToken::position);
    }
    std::ranges::sort(orders, std::greater());
    orders.erase(std::ranges::unique(orders).begin(), orders.end());
    if (std::ssize(orders) > cfg.keep_last) {
      const auto is_out = [&](const ExactToken& token) {
        return token.rank == ExactToken::kLatest &&
               token.order <= orders[cfg.keep_last];
      };
      line_.exact.erase(
          std::ranges::remove_if(line_.exact, is_out).begin(),
          line_.exact.end());
    }
  }

 private:
  /// Where this many real tokens have gone by.
  int64_t position_after(int64_t tokens) const {
    int64_t position = 0;
    for (const Piece& piece : line_.pieces) {
      if (piece.block && !piece.is_padding) {
        if (tokens <= piece.tokens) {
          return position + tokens;
        }
        tokens -= piece.tokens;
      }
      position += piece.tokens;
    }
    return position;
  }

  void place(Piece piece, Age age) {
    line_.tokens += piece.tokens;
    if (line_.pieces.empty() || !extend(line_.pieces.back(), piece, age)) {
      line_.pieces.push_back(std::move(piece));
    }
  }

  /// Whether `last` has taken in the tokens of `next`.
  bool extend(Piece& last, const Piece& next, Age age) const {
    if (last.block || next.block) {
      if (!last.has_format_of(next) || last.is_padding != next.is_padding) {
        return false;
      }
      const bool follows = last.block == next.block &&
                           last.plane == next.plane &&
                           last.offset + last.tokens == next.offset;
      if (!follows) {
        if (age != Age::kNew || !make_room(last, next)) {
          return false;
        }
        copy_rows(next, last.block->page, last.offset + last.tokens);
      }
    }
    last.tokens += next.tokens;
    return true;
  }

  /// Claims the rows behind `last`, or moves it to a block that has some. Only
  /// a short piece is ever copied.
  bool make_room(Piece& last, const Piece& next) const {
    Block& block = *last.block;
    if (next.tokens >= page_tokens(0) || block.page.marks.defined() ||
        next.block->page.marks.defined()) {
      return false;
    }
    int64_t end = last.offset + last.tokens;
    if (end + next.tokens <= block.page.capacity &&
        block.used.compare_exchange_strong(end, end + next.tokens)) {
      return true;
    }
    const int64_t longest = page_tokens(line_.tokens);
    if (last.tokens >= longest) {
      return false;
    }
    const int64_t needed = last.tokens + next.tokens;
    const int64_t spare = with_spare_room(line_.tokens) - line_.tokens;
    Page page = new_page(
        block.coding->shape(),
        {},
        std::max(needed, std::min(needed + spare, longest)));
    copy_rows(last, page, 0);
    last.block = std::make_shared<Block>(block.coding, std::move(page), needed);
    last.plane = last.offset = 0;
    return true;
  }

  Line& line_;
  const bool arrive_;
  bool is_in_buffer_ = false;
};

/// Null if anything else may read it. The caller keeps others from copying
/// `plane`.
Line* sole_line_of(const Span& plane) {
  if (plane.line.use_count() != 1 || plane.tokens != plane.line->tokens) {
    return nullptr;
  }
  // Dropping a copy waits for the threads that dropped theirs before.
  return std::const_pointer_cast<Line>(plane.line).get();
}

/// Moves the tokens from `position` on to a line of their own.
Line split_off(Line& line, int64_t position) {
  Line rest{line.tokens - position};
  auto* piece = line.pieces.end();
  for (; line.tokens > position; line.tokens -= piece->tokens) {
    --piece;
  }
  rest.pieces.append(
      std::move_iterator(piece), std::move_iterator(line.pieces.end()));
  line.pieces.erase(piece, line.pieces.end());
  if (const int64_t kept = position - std::exchange(line.tokens, position);
      kept > 0) {
    Piece& cut = rest.pieces.front();
    line.pieces.emplace_back(cut).tokens = kept;
    cut.offset += kept;
    cut.tokens -= kept;
  }
  for (; !line.exact.empty() && line.exact.back().position >= position;
       line.exact.pop_back()) {
    line.exact.back().position -= position;
    rest.exact.push_back(std::move(line.exact.back()));
  }
  std::ranges::reverse(rest.exact);
  return rest;
}

} // namespace

void overwrite(Span& plane, int64_t position, const Span& arriving) {
  if (arriving.tokens == plane.tokens && arriving.coding()) {
    plane = arriving;
    return;
  }
  Line* line = arriving.coding() && arriving.coding() == plane.coding() &&
                       arriving.line->format.head == plane.line->format.head &&
                       arriving.coding()->is_current()
                   ? sole_line_of(plane)
                   : nullptr;
  if (!line) {
    plane = splice(
        {{plane.part(0, position), Age::kEarlier},
         {arriving, Age::kNew},
         {plane.part(position + arriving.tokens, plane.tokens),
          Age::kLeftOver}});
    return;
  }
  // A decoding step, which need not touch the earlier pieces.
  const Line rest = split_off(*line, position);
  Splicer splicer(*line, /*arrive=*/true);
  splicer.add(arriving, Age::kNew);
  splicer.add(
      {{std::shared_ptr<const Line>(), &rest},
       arriving.tokens,
       rest.tokens - arriving.tokens},
      Age::kLeftOver);
  splicer.settle();
}

Span splice(c10::ArrayRef<Part> parts, bool arrive) {
  auto line = std::make_shared<Line>();
  line->format = format_for(parts);
  size_t pieces = 0;
  size_t exact = 0;
  for (const auto& [span, age] : parts) {
    if (span.line) {
      pieces = std::max(pieces, span.line->pieces.size());
      exact = std::max(exact, span.line->exact.size());
    }
  }
  line->pieces.reserve(pieces + 1);
  line->exact.reserve(exact + 1);

  Splicer splicer(*line, arrive);
  for (const auto& [span, age] : parts) {
    splicer.add(span, age);
  }
  splicer.settle();
  const int64_t tokens = line->tokens;
  return {std::move(line), 0, tokens};
}

} // namespace attnquant::detail::packed
