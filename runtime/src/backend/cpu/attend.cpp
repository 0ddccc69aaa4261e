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
  const auto stride = [&](int64_t axis) {
    return broadcast_stride(t, axis, 4);
  };
  return {
      static_cast<char*>(const_cast<void*>(t.const_data_ptr())) +
          batch * stride(0) + head * stride(1) + token * stride(2),
      stride(2),
      stride(3)};
}

/// The kernel's view of one head, with the lists that it points to.
class HeadView {
 public:
  HeadView(const Cached& cached, int64_t batch, int64_t head) {
    const at::Tensor& rows = cached.shape.bytes;
    const int64_t plane = (rows.size(0) > 1 ? batch : 0) * rows.size(1) + head;
    const int64_t row_bytes = rows.size(3) * rows.element_size();
    const auto entries_of = [](const at::Tensor& t) {
      return t.defined() ? std::pair(t.size(3), t.element_size())
                         : std::pair<int64_t, int64_t>();
    };
    const auto scales = entries_of(cached.shape.scale);
    const auto zero_points = entries_of(cached.shape.zero_point);
    runs_.reserve(cached.runs.size());
    for (const PageRun& run : cached.runs) {
      const Page& page = *run.page;
      const auto table = [&](char* address,
                             std::pair<int64_t, int64_t> entries) {
        const auto [count, bytes] = entries;
        return kernels::Strided{
            address + (plane * count * page.capacity + run.offset) * bytes,
            bytes,
            page.capacity * bytes};
      };
      runs_.push_back(
          {run.tokens,
           page.addresses[0] + (plane * page.capacity + run.offset) * row_bytes,
           table(page.addresses[1], scales),
           table(page.addresses[2], zero_points)});
    }
    if (cached.exact) {
      const at::Tensor& positions = cached.exact->positions;
      const int64_t slots = positions.size(1);
      const int64_t* row = positions.const_data_ptr<int64_t>() +
                           (positions.size(0) > 1 ? batch : 0) * slots;
      const kernels::Strided values =
          head_of(cached.exact->values, batch, head);
      for (int64_t slot = 0; slot < slots; ++slot) {
        if (row[slot] >= cached.first_position) {
          exact_.push_back(
              {row[slot] - cached.first_position, values.at<char>(slot)});
        }
      }
      std::ranges::sort(exact_, {}, &kernels::ExactRow::token);
    }
    head_ = {
        {.dtype = kernel_dtype(cached.dtype), .channels = cached.channels},
        cached.codec.has_value(),
        runs_,
        exact_,
        {},
        {},
        {}};
    if (const auto& codec = cached.codec) {
      head_.format = row_format(*codec, cached.dtype, cached.channels);
      head_.from_grid = head_of(codec->scales.from_grid, 0, head);
      head_.zero_point = head_of(codec->scales.zero_point, 0, head);
      head_.bias = head_of(codec->bias, 0, head);
    }
  }
  HeadView(const HeadView&) = delete;
  HeadView& operator=(const HeadView&) = delete;

  const kernels::Head& head() const {
    return head_;
  }

  /// Between the basis of the codes and that of the model, either way.
  void rotate(std::span<float> rows) const {
    if (const int64_t size = head_.format.rotation; head_.format.rotates_back) {
      kernels::hadamard(
          {kernels::Dtype::kFloat32,
           rows.data(),
           rows.data(),
           std::ssize(rows) / size,
           size,
           size,
           size,
           0,
           0,
           false});
    }
  }

 private:
  c10::SmallVector<kernels::Run, 8> runs_;
  c10::SmallVector<kernels::ExactRow, 16> exact_;
  kernels::Head head_;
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
    const int64_t pieces = query_.size(0) * work_.cached_heads * blocks_;
    // A product takes about a quarter of the time that rounding a value does.
    const int64_t threads = tasks_for(query_.numel() * work_.cached_tokens / 4);
    if (pieces % threads != 0 && pieces < 8 * threads) {
      spans_ = std::clamp(
          work_.cached_tokens / kShortestSpan,
          int64_t{1},
          threads / std::gcd(pieces, threads));
    }
    // Each span leaves its weighted mean, and the logarithm of its weight.
    means_ = at::empty(
        {spans_ * query_.size(0),
         query_.size(1),
         query_tokens_,
         values_.channels},
        at::kFloat);
    tops_.resize(spans_ > 1 ? means_.numel() / values_.channels : 0);
    totals_.resize(tops_.size());
    std::atomic<int64_t> next = 0;
    run_tasks(threads, [&](int64_t) {
      for (int64_t task = next++; task < pieces * spans_; task = next++) {
        run_piece(task / spans_, task % spans_);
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
  void run_piece(int64_t piece, int64_t span) {
    const int64_t head = piece / blocks_ % work_.cached_heads;
    const int64_t batch = piece / blocks_ / work_.cached_heads;
    const int64_t first = piece % blocks_ * kQueriesAtOnce;
    const int64_t count = std::min(kQueriesAtOnce, rows_ - first);
    const HeadView keys(keys_, batch, head);
    const HeadView values(values_, batch, head);
    const int64_t width = values_.channels;

    // Rows go token by token, so that neighbours see about as much.
    const auto head_and_token = [&](int64_t row) {
      return std::pair(
          head * group_ + (first + row) % group_, (first + row) / group_);
    };
    c10::SmallVector<float, 2048> memory(count * (keys_.channels + 2 * width));
    const std::span rotated(memory.data(), count * keys_.channels);
    const std::span coded(rotated.data() + rotated.size(), count * width);
    const std::span exact(coded.data() + coded.size(), count * width);
    c10::SmallVector<kernels::Query, 8> queries(count);
    for (int64_t row = 0; row < count; ++row) {
      const auto [h, t] = head_and_token(row);
      const float* query = head_of(query_, batch, h, t).at<float>(0);
      float* for_codes = &rotated[row * keys_.channels];
      std::copy_n(query, keys_.channels, for_codes);
      const int64_t hidden = work_.is_causal ? query_tokens_ - 1 - t : 0;
      queries[row] = {
          for_codes,
          query,
          work_.cached_tokens - hidden,
          head_of(mask_, batch, h, t).data,
          &coded[row * width],
          &exact[row * width],
          0,
          0};
    }
    keys.rotate(rotated);
    const int64_t visible = queries.back().visible;
    const auto boundary = [&](int64_t i) {
      return i == spans_ ? visible : visible * i / spans_ / 16 * 16;
    };
    kernels::attend(
        {keys.head(),
         values.head(),
         queries,
         static_cast<float>(work_.scale),
         mask_.defined() && mask_.scalar_type() == at::kBool,
         boundary(span),
         boundary(span + 1)});
    values.rotate(coded);

    for (int64_t row = 0; row < count; ++row) {
      const auto [h, t] = head_and_token(row);
      const kernels::Query& query = queries[row];
      const int64_t index =
          ((span * query_.size(0) + batch) * query_.size(1) + h) *
              query_tokens_ +
          t;
      // As in LibTorch, a query that sees nothing gives zeros.
      const float inverse = query.total == 0 ? 0 : 1 / query.total;
      std::transform(
          query.coded_part,
          query.coded_part + width,
          query.exact_part,
          means_.mutable_data_ptr<float>() + index * width,
          [&](float a, float b) { return (a + b) * inverse; });
      if (spans_ > 1) {
        tops_[index] = query.top;
        totals_[index] = query.total;
      }
    }
  }

  void merge_spans() {
    const int64_t rows = std::ssize(tops_) / spans_;
    const int64_t width = values_.channels;
    const at::Tensor spans = std::exchange(
        means_,
        at::zeros(
            {query_.size(0), query_.size(1), query_tokens_, width},
            at::kFloat));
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
