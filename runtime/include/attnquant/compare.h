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
  /// For generated tokens: the share of sequences that stay the same. The SQNR
  /// and the largest error are then NaN.
  std::optional<double> same_sequences = {};
  /// For each of those sequences, the index of its first token that changes.
  std::vector<std::optional<int64_t>> first_differences = {};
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
  /// With scales and exact tokens, in this run.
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
  /// Of the cached keys and values, quantized or not, in the run that gave
  /// `output`. If none is cached, of all of them, and NaN if there are none.
  double measured_bits_per_value = 0;
  /// The real tokens of a sequence in that run; of several, the most.
  int64_t measured_context = 0;
  /// The same two, projected to the `context` of CompareOptions or else to the
  /// largest input. Where they differ, `output` says nothing about them.
  double bits_per_value = 0;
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
  /// Also projects the bits of keys and values to a cache of this many tokens.
  std::optional<int64_t> context = {};
  /// For generated tokens: the one that fills up a finished sequence.
  std::optional<int64_t> padding = {};
};

/// Calls `run` with the quantizers off and again with them on, from the same
/// buffers and random numbers, and leaves the model as it was. `run` returns
/// floats, or generated tokens as integers [sequence, token]. No other thread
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
