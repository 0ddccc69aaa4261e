// Cuts attention into tasks for the kernel: by cached head, by block of
// queries, and by span of tokens where those are too few for the threads.
#include "backend/aten/arithmetic.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/heads.h"
#include "backend/cpu/tiling.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace attnquant::detail {
namespace {

/// They share the work of unpacking a tile.
constexpr int64_t kQueriesAtOnce = 64;
constexpr int64_t kShortestSpan = 256;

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

/// A product takes about a quarter of the time that rounding a value does.
int64_t threads_for(int64_t products) {
  return tasks_for(products / 4);
}

int64_t blocks_of(int64_t queries) {
  return (queries + kQueriesAtOnce - 1) / kQueriesAtOnce;
}

template <typename Heads>
class Attender {
 public:
  /// `heads` counts those of the whole batch. Without an `order`, each takes
  /// the next heads of the queries.
  Attender(
      const AttentionWork& work,
      const typename Heads::Source& keys,
      const typename Heads::Source& values,
      int64_t heads,
      int64_t value_channels,
      at::IntArrayRef order = {})
      : work_(work),
        keys_(keys),
        values_(values),
        heads_(heads),
        value_channels_(value_channels),
        order_(order),
        query_(with_adjacent_entries(work.query, at::kFloat)),
        batch_(query_.size(0)),
        group_(batch_ * query_.size(1) / heads),
        query_tokens_(query_.size(2)),
        rows_(group_ * query_tokens_),
        blocks_(blocks_of(rows_)) {
    if (work.mask.defined()) {
      mask_ = with_adjacent_entries(
          work.mask,
          work.mask.scalar_type() == at::kBool ? at::kBool : at::kFloat);
    }
  }

  at::Tensor run() {
    const int64_t pieces = heads_ * blocks_;
    const int64_t threads = threads_for(query_.numel() * work_.cached_tokens);
    if (pieces % threads != 0 && pieces < 8 * threads) {
      spans_ = std::clamp(
          work_.cached_tokens / kShortestSpan,
          int64_t{1},
          threads / std::gcd(pieces, threads));
    }
    // Each span leaves its own weighted mean.
    means_ = at::empty(
        {spans_ * batch_, query_.size(1), query_tokens_, value_channels_},
        at::kFloat);
    tops_.resize(spans_ > 1 ? means_.numel() / value_channels_ : 0);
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
               : narrowed(means_, work_.query.scalar_type());
  }

 private:
  void run_piece(Heads& keys, Heads& values, int64_t piece, int64_t span) {
    const int64_t head = piece / blocks_;
    const int64_t query_heads = query_.size(1);
    const int64_t first = piece % blocks_ * kQueriesAtOnce;
    // Rows go token by token, so that neighbours see about as much.
    c10::SmallVector<kernels::Query, 8> queries;
    float* const means = means_.mutable_data_ptr<float>();
    for (int64_t row = first; row < std::min(first + kQueriesAtOnce, rows_);
         ++row) {
      const int64_t place = head * group_ + row % group_;
      const int64_t matrix = order_.empty() ? place : order_[place];
      const int64_t batch = matrix / query_heads;
      const int64_t h = matrix % query_heads;
      const int64_t t = row / group_;
      const int64_t index =
          (span * heads_ * group_ + matrix) * query_tokens_ + t;
      const int64_t hidden = work_.is_causal ? query_tokens_ - 1 - t : 0;
      queries.push_back(
          {head_of(query_, batch, h, t).at<float>(0),
           work_.cached_tokens - hidden,
           head_of(mask_, batch, h, t).data,
           means + index * value_channels_,
           0,
           0});
    }
    const int64_t visible = queries.back().visible;
    const auto boundary = [&](int64_t i) {
      return i == spans_ ? visible : visible * i / spans_ / 16 * 16;
    };
    kernels::attend(
        {keys.at(head),
         values.at(head),
         queries,
         static_cast<float>(work_.scale),
         mask_.defined() && mask_.scalar_type() == at::kBool,
         boundary(span),
         boundary(span + 1)});
    for (size_t i = 0; spans_ > 1 && i < queries.size(); ++i) {
      const int64_t index = (queries[i].output - means) / value_channels_;
      tops_[index] = queries[i].top;
      totals_[index] = queries[i].total;
    }
  }

  void merge_spans() {
    const int64_t rows = std::ssize(tops_) / spans_;
    const int64_t width = value_channels_;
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
            static_cast<const float*>(spans.const_data_ptr()) + i * width,
            out,
            [&](float sum, float mean) { return sum + share * mean; });
      }
    }
  }

  const AttentionWork& work_;
  const typename Heads::Source& keys_;
  const typename Heads::Source& values_;
  const int64_t heads_;
  const int64_t value_channels_;
  const at::IntArrayRef order_;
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
  if (!kernel_reads(keys.dtype, keys.channels) ||
      !kernel_reads(values.dtype, values.channels)) {
    return {};
  }
  const int64_t heads = work.query.size(0) * work.cached_heads;
  return Attender<CachedHeads>(work, keys, values, heads, values.channels)
      .run();
}

bool kernel_reads(at::ScalarType dtype, int64_t channels) {
  return channels <= kernels::kMaxChannels && dtype != at::kDouble;
}

at::Tensor attend_stretches(
    const AttentionWork& work,
    std::span<const Stretches> keys,
    std::span<const Stretches> values,
    at::IntArrayRef order) {
  const int64_t channels = values.front().front().channels;
  return Attender<StretchedHeads>(
             work, keys, values, std::ssize(keys), channels, order)
      .run();
}

void multiply_stretches(
    const at::Tensor& left,
    std::span<const Stretches> heads,
    at::IntArrayRef order,
    bool sums_channels,
    const at::Tensor& out) {
  const int64_t matrix_rows = left.size(-2);
  const int64_t terms = left.size(-1);
  const int64_t width = out.size(-1);
  const int64_t group = std::ssize(order) / std::ssize(heads);
  const int64_t rows = group * matrix_rows;
  const int64_t blocks = blocks_of(rows);
  const float* const factors = static_cast<const float*>(left.const_data_ptr());
  float* const results = out.mutable_data_ptr<float>();

  std::atomic<int64_t> next = 0;
  run_tasks(threads_for(out.numel() * terms), [&](int64_t) {
    StretchedHeads views(heads);
    // The sums of one stretch, on their way to those of all.
    std::vector<float> sums(
        sums_channels ? 0 : std::min(rows, kQueriesAtOnce) * width);
    c10::SmallVector<kernels::Query, 8> queries;
    for (int64_t task = next++; task < std::ssize(heads) * blocks;
         task = next++) {
      const int64_t head = task / blocks;
      const int64_t first = task % blocks * kQueriesAtOnce;
      const int64_t count = std::min(kQueriesAtOnce, rows - first);
      const auto row = [&](int64_t i) {
        return order[head * group + (first + i) / matrix_rows] * matrix_rows +
               (first + i) % matrix_rows;
      };
      for (size_t s = 0; s < heads[head].size(); ++s) {
        const Stretch& stretch = heads[head][s];
        queries.clear();
        for (int64_t i = 0; i < count; ++i) {
          queries.push_back(
              {factors + row(i) * terms +
                   (sums_channels ? 0 : stretch.first_token),
               stretch.tokens,
               nullptr,
               sums_channels ? results + row(i) * width + stretch.first_token
                             : sums.data() + i * width,
               0,
               0});
        }
        const kernels::Head& view = views.at(head, s);
        kernels::attend(
            {view,
             view,
             queries,
             static_cast<float>(stretch.factor),
             false,
             0,
             stretch.tokens,
             sums_channels ? kernels::Part::kScores : kernels::Part::kMix});
        for (int64_t i = 0; !sums_channels && i < count; ++i) {
          float* const total = results + row(i) * width;
          std::transform(
              total, total + width, queries[i].output, total, std::plus());
        }
      }
    }
  });
}

} // namespace attnquant::detail
