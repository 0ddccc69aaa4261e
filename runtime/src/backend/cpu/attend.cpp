// Cuts attention into tasks for the kernel: by cached head, by block of
// queries, and by span of tokens where those are too few for the threads.
#include "backend/attention.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/tiling.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace attnquant::detail {
namespace {

/// They share the work of unpacking a tile.
constexpr int64_t kQueriesAtOnce = 64;
constexpr int64_t kShortestSpan = 256;

/// One head of a tensor that broadcasts to [batch, head, token, entry].
kernels::Strided head_of(
    const at::Tensor& t, int64_t batch, int64_t head, int64_t token = 0) {
  if (!t.defined()) {
    return {};
  }
  const at::IntArrayRef sizes = t.sizes();
  const at::IntArrayRef strides = t.strides();
  const int64_t bytes = t.element_size();
  const auto stride = [&](int64_t axis) {
    return broadcast_stride(sizes, strides, axis, 4) * bytes;
  };
  return {
      static_cast<char*>(const_cast<void*>(t.const_data_ptr())) +
          batch * stride(0) + head * stride(1) + token * stride(2),
      stride(2),
      stride(3)};
}

/// Gives the kernel its view of each head, and holds the lists that it needs.
class Heads {
 public:
  explicit Heads(const Cached& cached)
      : cached_(cached),
        batch_(cached.shape.bytes.size(0)),
        heads_(cached.shape.bytes.size(1)),
        rows_(entries_of(cached.shape.bytes)),
        scales_(entries_of(cached.shape.scale)),
        zero_points_(entries_of(cached.shape.zero_point)) {
    head_.has_codes = cached.codec.has_value();
    head_.format =
        cached.codec ? row_format(*cached.codec, cached.dtype, cached.channels)
                     : kernels::RowFormat{
                           .dtype = kernel_dtype(cached.dtype),
                           .channels = cached.channels};
  }

  /// Valid until the next call.
  const kernels::Head& at(int64_t batch, int64_t head) {
    batch = batch_ > 1 ? batch : 0;
    const int64_t plane = batch * heads_ + head;
    runs_.clear();
    for (const PageRun& run : cached_.runs) {
      const Page& page = *run.page;
      const auto table = [&](char* address, const Entries& entries) {
        const int64_t first =
            plane * entries.count * page.capacity + run.offset;
        return kernels::Strided{
            address + first * entries.bytes,
            entries.bytes,
            page.capacity * entries.bytes};
      };
      const int64_t first_row = plane * page.capacity + run.offset;
      runs_.push_back(
          {run.tokens,
           page.addresses[0] + first_row * rows_.count * rows_.bytes,
           table(page.addresses[1], scales_),
           table(page.addresses[2], zero_points_)});
    }
    head_.runs = runs_;
    if (cached_.exact) {
      if (std::exchange(listed_batch_, batch) != batch) {
        list_exact_rows(batch);
      }
      head_.exact_values = head_of(cached_.exact->values, batch, head);
    }
    if (const auto& codec = cached_.codec) {
      head_.from_grid = head_of(codec->scales.from_grid, 0, head);
      head_.zero_point = head_of(codec->scales.zero_point, 0, head);
      head_.bias = head_of(codec->bias, 0, head);
    }
    return head_;
  }

 private:
  /// Of one token in one of a page's tensors.
  struct Entries {
    int64_t count = 0;
    int64_t bytes = 0;
  };

  static Entries entries_of(const at::Tensor& t) {
    return t.defined() ? Entries{t.size(3), t.element_size()} : Entries();
  }

  void list_exact_rows(int64_t batch) {
    const at::Tensor& positions = cached_.exact->positions;
    const int64_t slots = positions.size(1);
    const int64_t* row = positions.const_data_ptr<int64_t>() + batch * slots;
    exact_.clear();
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (row[slot] >= cached_.first_position) {
        exact_.push_back({row[slot] - cached_.first_position, slot});
      }
    }
    std::ranges::sort(exact_, {}, &kernels::ExactRow::token);
    head_.exact = exact_;
  }

  const Cached& cached_;
  const int64_t batch_;
  const int64_t heads_;
  const Entries rows_;
  const Entries scales_;
  const Entries zero_points_;
  c10::SmallVector<kernels::Run, 8> runs_;
  c10::SmallVector<kernels::ExactRow, 16> exact_;
  int64_t listed_batch_ = -1;
  kernels::Head head_ = {};
};

at::Tensor with_adjacent_entries(const at::Tensor& t, at::ScalarType type) {
  if (t.scalar_type() == type && t.strides().back() == 1 && !t.is_neg()) {
    return t;
  }
  // What was expanded stays so.
  at::Tensor distinct = t;
  for (int64_t axis = 0; axis < t.dim() - 1; ++axis) {
    distinct = t.stride(axis) == 0 ? distinct.narrow(axis, 0, 1) : distinct;
  }
  return at::empty(distinct.sizes(), type).copy_(distinct).expand_as(t);
}

class Attender {
 public:
  Attender(const AttentionWork& work, const Cached& keys, const Cached& values)
      : work_(work),
        keys_(keys),
        values_(values),
        query_(with_adjacent_entries(work.query, at::kFloat)),
        batch_(query_.size(0)),
        group_(query_.size(1) / work.cached_heads),
        query_tokens_(query_.size(2)),
        rows_(group_ * query_tokens_),
        blocks_((rows_ + kQueriesAtOnce - 1) / kQueriesAtOnce) {
    if (work.mask.defined()) {
      mask_ = with_adjacent_entries(
          work.mask,
          work.mask.scalar_type() == at::kBool ? at::kBool : at::kFloat);
    }
  }

  at::Tensor run() {
    const int64_t pieces = batch_ * work_.cached_heads * blocks_;
    // A product takes about a quarter of the time that rounding a value does.
    const int64_t threads = tasks_for(query_.numel() * work_.cached_tokens / 4);
    if (pieces % threads != 0 && pieces < 8 * threads) {
      spans_ = std::clamp(
          work_.cached_tokens / kShortestSpan,
          int64_t{1},
          threads / std::gcd(pieces, threads));
    }
    // Each span leaves its own weighted mean.
    means_ = at::empty(
        {spans_ * batch_, query_.size(1), query_tokens_, values_.channels},
        at::kFloat);
    tops_.resize(spans_ > 1 ? means_.numel() / values_.channels : 0);
    totals_.resize(tops_.size());
    std::atomic<int64_t> next = 0;
    run_tasks(threads, [&](int64_t) {
      Heads keys(keys_);
      Heads values(values_);
      for (int64_t task = next++; task < pieces * spans_; task = next++) {
        run_piece(keys, values, task / spans_, task % spans_);
      }
    });
    if (spans_ > 1) {
      merge_spans();
    }
    return means_.scalar_type() == work_.query.scalar_type()
               ? means_
               : means_.to(work_.query.scalar_type());
  }

 private:
  void run_piece(Heads& keys, Heads& values, int64_t piece, int64_t span) {
    const int64_t head = piece / blocks_ % work_.cached_heads;
    const int64_t batch = piece / blocks_ / work_.cached_heads;
    const int64_t first = piece % blocks_ * kQueriesAtOnce;
    // Rows go token by token, so that neighbours see about as much.
    c10::SmallVector<kernels::Query, 8> queries;
    float* const means = means_.mutable_data_ptr<float>();
    for (int64_t row = first; row < std::min(first + kQueriesAtOnce, rows_);
         ++row) {
      const int64_t h = head * group_ + row % group_;
      const int64_t t = row / group_;
      const int64_t index =
          ((span * batch_ + batch) * work_.cached_heads * group_ + h) *
              query_tokens_ +
          t;
      const int64_t hidden = work_.is_causal ? query_tokens_ - 1 - t : 0;
      queries.push_back(
          {head_of(query_, batch, h, t).at<float>(0),
           work_.cached_tokens - hidden,
           head_of(mask_, batch, h, t).data,
           means + index * values_.channels,
           0,
           0});
    }
    const int64_t visible = queries.back().visible;
    const auto boundary = [&](int64_t i) {
      return i == spans_ ? visible : visible * i / spans_ / 16 * 16;
    };
    kernels::attend(
        {keys.at(batch, head),
         values.at(batch, head),
         queries,
         static_cast<float>(work_.scale),
         mask_.defined() && mask_.scalar_type() == at::kBool,
         boundary(span),
         boundary(span + 1)});
    for (size_t i = 0; spans_ > 1 && i < queries.size(); ++i) {
      const int64_t index = (queries[i].output - means) / values_.channels;
      tops_[index] = queries[i].top;
      totals_[index] = queries[i].total;
    }
  }

  void merge_spans() {
    const int64_t rows = std::ssize(tops_) / spans_;
    const int64_t width = values_.channels;
    const at::Tensor spans = std::exchange(
        means_,
        at::zeros({batch_, query_.size(1), query_tokens_, width}, at::kFloat));
    for (int64_t row = 0; row < rows; ++row) {
      float top = tops_[row];
      for (int64_t i = row; i < rows * spans_; i += rows) {
        top = std::max(top, tops_[i]);
      }
      float total = 0;
      for (int64_t i = row; i < rows * spans_; i += rows) {
        totals_[i] *= std::exp(tops_[i] - top);
        total += totals_[i];
      }
      float* out = means_.mutable_data_ptr<float>() + row * width;
      for (int64_t i = row; total != 0 && i < rows * spans_; i += rows) {
        const float share = totals_[i] / total;
        std::transform(
            out,
            out + width,
            spans.const_data_ptr<float>() + i * width,
            out,
            [&](float sum, float mean) { return sum + share * mean; });
      }
    }
  }

  const AttentionWork& work_;
  const Cached& keys_;
  const Cached& values_;
  const at::Tensor query_;
  at::Tensor mask_;
  const int64_t batch_;
  /// The query heads of a cached head.
  const int64_t group_;
  const int64_t query_tokens_;
  /// The queries of a cached head, and the blocks that they make.
  const int64_t rows_;
  const int64_t blocks_;
  int64_t spans_ = 1;
  at::Tensor means_;
  std::vector<float> tops_;
  std::vector<float> totals_;
};

} // namespace

at::Tensor CpuBackend::attend(
    const AttentionWork& work, const Cached& keys, const Cached& values) const {
  const auto fits = [](const Cached& cached) {
    return cached.channels <= kernels::kMaxChannels &&
           cached.dtype != at::kDouble;
  };
  return fits(keys) && fits(values) ? Attender(work, keys, values).run()
                                    : at::Tensor();
}

} // namespace attnquant::detail
