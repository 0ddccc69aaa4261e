#include "quant/histogram.h"

#include "backend/backend.h"
#include "scheme/scheme.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace attnquant::detail {
namespace {

constexpr int64_t kFirstBins = 2048;
// Choosing a range takes time in the square of this.
constexpr int64_t kMaxBins = 16384;
constexpr int64_t kFirstCandidate = 128;
// at::histc counts in float32, which is exact up to here.
constexpr int64_t kMaxExactCount = 1 << 24;

std::vector<float> to_vector(const at::Tensor& values) {
  const float* data = static_cast<const float*>(values.const_data_ptr());
  return {data, data + values.numel()};
}

/// The Kullback-Leibler divergence, from the first `cut` bins with the rest
/// added to their last, of those bins merged into `levels` groups.
double divergence(
    const std::vector<double>& counts,
    double total,
    int64_t cut,
    int64_t levels) {
  const double kept =
      std::accumulate(counts.begin(), counts.begin() + cut, 0.0);
  const double tail = total - kept;
  if (counts[cut - 1] == 0 && tail > 0) {
    return std::numeric_limits<double>::infinity();
  }
  double result = 0;
  for (int64_t begin = 0, end = 0; begin < cut; begin = end) {
    const int64_t group = begin * levels / cut;
    end = ((group + 1) * cut + levels - 1) / levels;
    const auto bins = c10::ArrayRef(counts).slice(begin, end - begin);
    const double filled = bins.size() - std::ranges::count(bins, 0.0);
    const double q =
        std::accumulate(bins.begin(), bins.end(), 0.0) / filled / kept;
    for (int64_t i = begin; i < end; ++i) {
      if (counts[i] > 0) {
        const double p = (counts[i] + (i == cut - 1 ? tail : 0)) / total;
        result += p * std::log(p / q);
      }
    }
  }
  return result;
}

} // namespace

void Histogram::add(const at::Tensor& magnitudes) {
  const float largest = magnitudes.max().item<float>();
  if (counts_.empty()) {
    if (largest <= kTinyAmax) {
      early_zeros_ += magnitudes.numel();
      return;
    }
    counts_.resize(kFirstBins);
    counts_[0] = early_zeros_;
    edges_ = to_vector(at::linspace(0, largest, kFirstBins + 1, at::kFloat));
  } else if (largest > edges_.back()) {
    extend_to(largest);
  }
  // Rounding may leave the last edge just below the largest value.
  const at::Tensor values = magnitudes.flatten().clamp_max(edges_.back());
  // CUDA's histc refuses to run with deterministic algorithms.
  for (const at::Tensor& part : values.split(kMaxExactCount)) {
    const std::vector<float> counts =
        to_vector(part.cpu().histc(std::ssize(counts_), 0, edges_.back()));
    std::ranges::transform(counts_, counts, counts_.begin(), std::plus());
  }
}

void Histogram::extend_to(float largest) {
  float width = edges_[1];
  while (largest / width > kMaxBins) {
    width *= 2;
    std::vector<double> merged((counts_.size() + 1) / 2);
    for (size_t i = 0; i < counts_.size(); ++i) {
      merged[i / 2] += counts_[i];
    }
    counts_ = std::move(merged);
  }
  counts_.resize(std::max<size_t>(counts_.size(), std::ceil(largest / width)));
  edges_ = to_vector(at::arange(0, largest + width, width, at::kFloat));
}

float Histogram::amax(const Config& cfg) const {
  if (counts_.empty()) {
    return 0;
  }
  const Calibrator& calibrator = cfg.calibrator;
  switch (calibrator.method) {
    case Calibrator::Method::kEntropy:
      return least_divergence(
          static_cast<int64_t>(Scheme(cfg).grid.hi) + 1, calibrator.stride);
    case Calibrator::Method::kMse:
      return least_error(cfg);
    default:
      return percentile(calibrator.percentile / 100);
  }
}

float Histogram::percentile(double share) const {
  const double total = std::accumulate(counts_.begin(), counts_.end(), 0.0);
  double reached = 0;
  size_t bin = 0;
  for (; bin + 1 < counts_.size(); ++bin) {
    reached += counts_[bin] / total;
    if (reached >= share) {
      break;
    }
  }
  return edge(bin);
}

float Histogram::least_divergence(int64_t levels, int64_t stride) const {
  std::vector<double> counts = counts_;
  counts[0] = counts[1];
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  int64_t best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t cut = kFirstCandidate; cut <= std::ssize(counts);
       cut += stride) {
    if (const double d = divergence(counts, total, cut, levels); d <= least) {
      least = d;
      best = cut;
    }
  }
  return edge(best);
}

float Histogram::least_error(const Config& cfg) const {
  std::vector<float> middles(counts_.size());
  for (size_t i = 0; i < middles.size(); ++i) {
    middles[i] = std::midpoint(edge(i), edge(i + 1));
  }
  const Scheme plain({cfg.format, cfg.num_bits, cfg.is_unsigned});
  float best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t i = kFirstCandidate; i < std::ssize(middles);
       i += cfg.calibrator.stride) {
    const std::vector<float> rounded =
        round_floats(middles, plain.grid, middles[i]);
    double error = 0;
    for (size_t j = 0; j < middles.size(); ++j) {
      const double difference = rounded[j] - middles[j];
      error += counts_[j] * difference * difference;
    }
    if (error < least) {
      least = error;
      best = middles[i];
    }
  }
  return best;
}

float Histogram::edge(size_t index) const {
  return edges_[std::min(index, edges_.size() - 1)];
}

} // namespace attnquant::detail
