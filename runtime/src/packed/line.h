// The tokens of one head of one sequence. A shared line never changes, so
// tensors and threads share lines freely, and a write makes a new one from old
// pieces.
#pragma once

#include "backend/attention.h"
#include "packed/coding.h"

#include <span>

namespace attnquant::detail::packed {

/// A page whose rows are each written once.
struct Block {
  /// The first `used` rows are taken.
  Block(std::shared_ptr<const Coding> coding, Page page, int64_t used);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  const std::shared_ptr<const Coding> coding;
  /// Its marks are the values that are no number.
  const Page page;
  /// Of the lines that end at this row, the first to move it may go on here.
  std::atomic<int64_t> used;
};

/// Adjacent tokens in one block.
struct Piece {
  bool has_codes() const {
    return block && block->coding->codec();
  }
  /// Whether the rows of one mean the same to the other.
  bool has_format_of(const Piece& other) const {
    return block && other.block && head == other.head &&
           factor == other.factor &&
           block->coding->is_like(*other.block->coding);
  }

  int64_t tokens = 0;
  /// Null for zeros, which are no tokens.
  std::shared_ptr<Block> block = {};
  int64_t plane = 0;
  int64_t offset = 0;
  /// For `Coding::head`.
  int64_t head = 0;
  double factor = 1;
  bool is_padding = false;
};

struct ExactValues {
  ExactValues(std::shared_ptr<const Coding> coding, std::span<const char> row);
  ~ExactValues();
  ExactValues(const ExactValues&) = delete;
  ExactValues& operator=(const ExactValues&) = delete;

  const std::shared_ptr<const Coding> coding;
  /// Has room for the codes of 64 channels without an allocation.
  const c10::SmallVector<char, exact_row_bytes(64, 8)> bytes;
};

/// A row that stands in for a token's codes, until later tokens push them out.
struct ExactToken {
  enum Rank {
    kLatest,
    kFirst,
    /// Among the first of its call. Only where it is stored shows if others
    /// came before.
    kPerhapsFirst,
  };

  int64_t position;
  /// In which it passed its quantizer. Copies of a token have the same.
  int64_t order;
  Rank rank;
  std::shared_ptr<const ExactValues> values;
};

/// What floats become when they join a line.
struct LineFormat {
  /// Null if they stay floats.
  std::shared_ptr<const Coding> coding = {};
  int64_t head = 0;
};

struct Line {
  int64_t tokens = 0;
  LineFormat format = {};
  c10::SmallVector<Piece, 1> pieces = {};
  /// By position.
  c10::SmallVector<ExactToken, 1> exact = {};
};

/// Some tokens of a line.
struct Span {
  Span part(int64_t begin, int64_t end) const {
    return {line, first + begin, end - begin};
  }
  const Coding* coding() const {
    return line ? line->format.coding.get() : nullptr;
  }
  bool operator==(const Span&) const = default;

  /// Calls `action(piece, skipped, position, tokens)` for each piece with
  /// tokens here, of which `skipped` lie before the span.
  template <typename Action>
  void for_each_piece(const Action& action) const {
    if (!line) {
      return;
    }
    int64_t at = -first;
    for (const Piece& piece : line->pieces) {
      const int64_t begin = std::max<int64_t>(at, 0);
      const int64_t end = std::min(at + piece.tokens, tokens);
      if (begin < end) {
        action(piece, begin - at, begin, end - begin);
      }
      at += piece.tokens;
    }
  }
  /// Those in [begin, end), with their positions in the line.
  c10::ArrayRef<ExactToken> exact(int64_t begin, int64_t end) const;

  /// Null for zeros.
  std::shared_ptr<const Line> line = {};
  int64_t first = 0;
  int64_t tokens = 0;
};

using Spans = c10::SmallVector<Span, 12>;

/// A long line has longer pages. Each costs attention time, and none is freed
/// while a token is left in it.
int64_t page_tokens(int64_t line_tokens);

/// A copy of `rows`, which are [token, channel]. Rows of zeros take no room.
Span span_of_floats(const at::Tensor& rows);

/// `out` is contiguous, and [token, channel].
void decode_span(const Span& span, const at::Tensor& out);

Span scaled(const Span& span, double factor);

} // namespace attnquant::detail::packed
