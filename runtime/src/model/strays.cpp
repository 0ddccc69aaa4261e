#include "model/strays.h"

#include "base/error.h"
#include "model/quantizer.h"

#include <fmt/ranges.h>

#include <mutex>
#include <vector>

namespace attnquant::detail {
namespace {

std::mutex watches_mutex;
std::vector<StrayWatch*> watches;

} // namespace

std::atomic<bool> StrayWatch::active_ = false;

StrayWatch::StrayWatch() {
  const std::lock_guard lock(watches_mutex);
  watches.push_back(this);
  active_ = true;
}

StrayWatch::~StrayWatch() {
  const std::lock_guard lock(watches_mutex);
  std::erase(watches, this);
  active_ = !watches.empty();
}

void StrayWatch::note(const Quantizer& quantizer, Caller caller) {
  std::string place = formatted(
      "{}:{}: {}::{}",
      caller.file_name(),
      caller.line(),
      quantizer.owner_class(),
      quantizer.member_name());
  const std::lock_guard lock(watches_mutex);
  for (StrayWatch* watch : watches) {
    Stray& stray = watch->strays_[place];
    stray.home = quantizer.site().home;
    stray.is_on |= !quantizer.is_off();
  }
}

std::map<std::string, StrayWatch::Stray> StrayWatch::strays() const {
  const std::lock_guard lock(watches_mutex);
  return strays_;
}

void StrayWatch::warn_of_strays() const {
  std::vector<std::string> ownerless;
  for (const auto& [place, stray] : strays()) {
    if (stray.home == Home::kObject) {
      warn(
          place +
          " ran during calibration, but is not under the model being "
          "calibrated, so the recipe did not reach it. Call register_module on "
          "its owner, or use an attnquant::Collector. Calibrate without "
          "clones, such as data_parallel makes");
    } else if (!stray.is_on) {
      ownerless.push_back(place);
    }
  }
  if (!ownerless.empty()) {
    warn(formatted(
        "these ran during calibration, but are not under the model being "
        "calibrated, so they stay off: {}. Call quantize on their stock "
        "module too, or for a function on attnquant::free_quantizers()",
        fmt::join(ownerless, ", ")));
  }
}

} // namespace attnquant::detail
