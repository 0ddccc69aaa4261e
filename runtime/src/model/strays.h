// Notices quantizers that run during a calibration or a comparison, and are not
// part of it.
#pragma once

#include <attnquant/caller.h>

#include <atomic>
#include <map>
#include <string>

namespace attnquant::detail {

class Quantizer;

/// Watches every thread while it lives, since a calibration loop may start its
/// own.
class StrayWatch {
 public:
  StrayWatch();
  ~StrayWatch();
  StrayWatch(const StrayWatch&) = delete;
  StrayWatch& operator=(const StrayWatch&) = delete;

  static bool any_active() {
    return active_.load(std::memory_order_relaxed);
  }
  static void note(const Quantizer& quantizer, Caller caller);

  /// Each class and line, and whether a quantizer was on there.
  std::map<std::string, bool> strays() const;
  /// For a calibration: gives one warning for each of those.
  void warn_of_strays() const;

 private:
  static std::atomic<bool> active_;
  std::map<std::string, bool> strays_;
};

} // namespace attnquant::detail
