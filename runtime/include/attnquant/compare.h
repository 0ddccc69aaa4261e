// What quantization costs a model, and where.
#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace attnquant {

/// The quantized model's output against the float model's. Here and below, an
/// SQNR is in dB and infinite where nothing changed, and a share is from 0
/// to 1.
struct OutputError {
  double sqnr_db = 0;
  double max_error = 0;
  /// For logits: KL(float || quantized) in nats, as a mean over the rows.
  std::optional<double> kl_divergence = {};
  /// For logits: the share of rows whose largest entry stays the same.
  std::optional<double> top1_agreement = {};
};

/// A channel whose values lie far outside those of a typical one.
struct FlaggedChannel {
  /// Empty if the tensor has no head axis.
  std::optional<int64_t> head = {};
  int64_t channel = 0;
  double mean = 0;
  /// Its mean (an offset) or half its range (an outlier), as a multiple of half
  /// the median channel's range.
  double ratio = 0;
};

/// One quantizer's output against its own input. A figure is NaN if the
/// quantizer rounded nothing.
struct QuantizerError {
  std::string name = {};
  /// Where it is called. Empty and 0 if it never was.
  std::string file = {};
  int64_t line = 0;
  std::string format = {};
  /// With scales and exact tokens, for its largest input.
  double bits_per_value = 0;

  /// Over channels, each against its own variance.
  double median_sqnr_db = 0;
  double sqnr_db = 0;
  /// Shares of the values that were rounded.
  double clipped = 0;
  double flushed = 0;

  /// Both with the largest ratio first.
  std::vector<FlaggedChannel> offset_channels = {};
  std::vector<FlaggedChannel> outlier_channels = {};
  /// A change to the recipe that would help. Empty if none is known.
  std::string advice = {};
};

namespace detail {
struct Findings;
} // namespace detail

class ATTNQUANT_API Comparison {
 public:
  OutputError output;
  /// The enabled quantizers, the lowest `median_sqnr_db` first.
  std::vector<QuantizerError> quantizers;
  /// Of all keys and values, quantized or not. NaN if there are none.
  double bits_per_value = 0;
  /// The number of tokens that those bits are counted for; of several, the
  /// largest.
  int64_t context = 0;

  std::string to_json() const;
  /// One page that needs no other file, no network and no script.
  void save_html(const std::filesystem::path& path) const;

 private:
  friend struct detail::Findings;
  std::shared_ptr<const detail::Findings> findings_;
};

/// Prints a table.
ATTNQUANT_API std::ostream& operator<<(
    std::ostream& stream, const Comparison& comparison);

struct CompareOptions {
  /// Whether the output's last axis holds logits. By default it does if it has
  /// two entries or more, and some value lies outside 0 to 1.
  std::optional<bool> logits = {};
  /// The bits of keys and values are counted for a cache of this many tokens.
  /// By default, for the largest tensor that `run` gives each quantizer.
  std::optional<int64_t> context = {};
};

/// Calls `run` with the quantizers off and again with them on, from the same
/// buffers and random numbers, and leaves the model as it was. No other thread
/// may call the model meanwhile, except those that `run` starts.
ATTNQUANT_API Comparison compare(
    ModelRef model,
    const std::function<at::Tensor()>& run,
    const CompareOptions& options = {});

/// The same over `run(0)` to `run(batches - 1)`, with only one batch's outputs
/// in memory at a time.
ATTNQUANT_API Comparison compare(
    ModelRef model,
    int64_t batches,
    const std::function<at::Tensor(int64_t)>& run,
    const CompareOptions& options = {});

} // namespace attnquant
