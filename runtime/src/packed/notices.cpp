#include "packed/notices.h"

#include "base/error.h"

#include <algorithm>

namespace attnquant::detail::packed {
namespace {

/// Three steps in a row make a habit. Cross-attention's quantizers take no
/// steps, so a dozen calls between two steps do too.
bool recurs(CacheTally::Calls& calls, int64_t step) {
  constexpr int64_t kHabit = 12;
  const int64_t gap = step - std::exchange(calls.step, step);
  calls.recurrence =
      (gap > 1 ? 0 : calls.recurrence) + (gap > 0 ? kHabit / 3 : 1);
  return calls.recurrence >= kHabit;
}

} // namespace

void Readers::add(const Span& span) {
  span.for_each_piece([&](const Piece& piece, int64_t, int64_t, int64_t) {
    if (piece.has_codes() &&
        std::ranges::count(
            codings_, piece.block->coding->tally(), &Coding::tally) == 0) {
      codings_.push_back(piece.block->coding.get());
    }
  });
}

void Readers::count_fused() const {
  for (const Coding* coding : codings_) {
    const std::lock_guard lock(coding->tally()->mutex);
    coding->tally()->add_fused(coding == codings_.front());
  }
}

void Readers::count_decoded(std::string_view operation) const {
  if (operation.empty()) {
    return;
  }
  const std::string name(operation);
  for (const Coding* coding : codings_) {
    CacheTally& tally = *coding->tally();
    std::unique_lock lock(tally.mutex);
    CacheTally::Calls& calls =
        tally.add_decoded(name, coding == codings_.front());
    const bool is_habit = recurs(calls, tally.steps) && operation != kUnpack;
    lock.unlock();
    if (const auto quantizer = is_habit ? coding->quantizer() : nullptr) {
      warn_once(
          *quantizer,
          name,
          formatted(
              "{}: {} decodes its packed tokens at every step, so they save "
              "less than they could. cache_usage(model) counts these calls, "
              "and docs/packed.md lists what stays packed",
              quantizer->path(),
              name));
    }
  }
}

void warn_once(
    Quantizer& quantizer,
    const std::string& topic,
    const std::string& message) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<torch::nn::Module>> speakers;
  {
    const std::lock_guard lock(mutex);
    std::weak_ptr<torch::nn::Module>& speaker = speakers[topic];
    if (!speaker.expired()) {
      return;
    }
    speaker = quantizer.weak_from_this();
  }
  warn(message);
}

} // namespace attnquant::detail::packed
