// Notices quantizers that run during a calibration or a comparison, and are not
// part of it.
#pragma once

#include <attnquant/caller.h>

#include "model/site.h"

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

  struct Stray {
    Home home = Home::kObject;
    bool is_on = false;
  };
  /// By line, class and member.
  std::map<std::string, Stray> strays() const;
  /// For a calibration.
  void warn_of_strays() const;

 private:
  static std::atomic<bool> active_;
  std::map<std::string, Stray> strays_;
};

} // namespace attnquant::detail
