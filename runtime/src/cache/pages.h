// Rows of tokens, in pages that grow with the cache. A long cache is never
// copied to make room, and spare room stays a small share at every size.
#pragma once

#include "backend/attention.h"

#include <vector>

namespace attnquant::detail {

struct Room {
  /// That of the first token.
  int64_t position;
  int64_t reserved;
  std::optional<int64_t> window;
};

/// Has the dtypes and the widths of `shape`, behind the axes `planes`.
Page new_page(const Codes& shape, at::IntArrayRef planes, int64_t capacity);

int64_t bytes_of(const Page& page);

/// Tokens go by their position since the cache was last empty.
class Pages {
 public:
  /// `shape` has the tensors of a page of no tokens.
  Pages(Codes shape, const Room& room);

  /// Its tensors are its own.
  Pages clone() const;

  int64_t begin() const {
    return begin_;
  }
  int64_t end() const {
    return end_;
  }
  int64_t size() const {
    return end_ - begin_;
  }
  int64_t nbytes() const {
    return nbytes_;
  }
  const Codes& shape() const {
    return shape_;
  }

  /// Also of the room past `end`.
  c10::SmallVector<PageRun, 4> runs(int64_t begin, int64_t end) const;

  /// For this many tokens past `end`, which are unmarked.
  void make_room(int64_t tokens);
  void reserve(int64_t tokens);
  /// Takes in tokens that were written past `end`.
  void grow(int64_t tokens) {
    end_ += tokens;
  }
  /// Keeps the tokens between these positions.
  void hold(int64_t begin, int64_t end);
  void select(const at::Tensor& indices);

  /// Marks are booleans beside the rows, which take no room until one is set.
  /// `flags` is [batch, head, token, any width], always the same.
  void mark(int64_t position, const at::Tensor& flags);
  /// Undefined if none of the pages has any.
  at::Tensor marks(int64_t begin, int64_t end) const;
  bool has_marks() const;

 private:
  /// Applies `make` to each tensor. It sees every one in the order of its
  /// memory.
  template <typename Make>
  static Page remake(const Page& page, const Make& make);
  template <typename Action>
  void for_each_run(int64_t begin, int64_t end, const Action& action) const;

  int64_t limit() const {
    return pages_.empty() ? end_ : pages_.back().limit();
  }
  /// Replaces the pages from `first_page` on by one that reaches to `limit`.
  void rebuild(size_t first_page, int64_t limit);
  int64_t limit_for(int64_t tokens) const;
  /// Makes room up to `needed`, and perhaps up to `wanted`.
  void extend(int64_t needed, int64_t wanted);
  bool is_to_compact() const;
  void drop_unset_marks();
  void count_bytes();

  Page shape_;
  std::vector<Page> pages_;
  int64_t begin_;
  int64_t end_;
  int64_t reserved_;
  /// A long window moves on by dropping short pages. 0 where there is none.
  int64_t longest_page_;
  int64_t nbytes_ = 0;
};

/// While it lives, new tensors can later be written both inside and outside
/// inference mode, and are no part of a graph.
class StorageMode {
  c10::InferenceMode no_inference_{false};
  at::NoGradGuard no_gradient_;
};

inline int64_t bytes_of(const at::Tensor& t) {
  return t.defined() ? static_cast<int64_t>(t.nbytes()) : 0;
}

/// How much room to make for a table that must hold so many entries.
constexpr int64_t with_spare_room(int64_t entries) {
  return entries + entries / 16;
}

} // namespace attnquant::detail
