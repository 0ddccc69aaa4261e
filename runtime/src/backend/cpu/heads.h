// Gives the attention kernel its view of each head, and holds the lists that it
// needs. What `at` returns is valid until the next call.
#pragma once

#include "backend/cpu/kernels/attention.h"
#include "backend/stretches.h"

namespace attnquant::detail {

/// One head of a tensor that broadcasts to [batch, head, token, entry].
kernels::Strided head_of(
    const at::Tensor& t, int64_t batch, int64_t head, int64_t token = 0);

/// Where the kernel finds the tokens of pages of one shape.
class PageEntries {
 public:
  explicit PageEntries(const Codes& shape);

  kernels::Run locate(const PageRun& run, int64_t plane) const;

 private:
  /// Of one token in one of a page's tensors.
  struct Entries {
    explicit Entries(const at::Tensor& t);

    int64_t count;
    int64_t bytes;
  };

  Entries rows_;
  Entries scales_;
  Entries zero_points_;
};

class CachedHeads {
 public:
  using Source = Cached;

  explicit CachedHeads(const Cached& cached);

  /// Counts through the heads of each sequence of the queries.
  const kernels::Head& at(int64_t index);

 private:
  const Cached& cached_;
  const int64_t batch_;
  const int64_t heads_;
  const PageEntries entries_;
  c10::SmallVector<kernels::Run, 8> runs_;
  c10::SmallVector<kernels::ExactRow, 16> exact_;
  kernels::Head head_ = {};
};

class StretchedHeads {
 public:
  using Source = std::span<const Stretches>;

  explicit StretchedHeads(Source heads) : heads_(heads) {}

  const kernels::Head& at(int64_t index, size_t stretch = 0);

 private:
  const Source heads_;
  c10::SmallVector<kernels::Run, 32> runs_;
  c10::SmallVector<kernels::ExactRow, 16> exact_;
  kernels::Head head_ = {};
};

} // namespace attnquant::detail
