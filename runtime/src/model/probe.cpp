#include "model/probe.h"

#include "base/error.h"

namespace attnquant::detail {

AttachedProbe::AttachedProbe(const std::vector<Member>& members, Probe& probe) {
  for (const Member& member : members) {
    if (member.quantizer->has_probe()) {
      fail(
          "{} is being measured already; compare and search_recipe cannot be "
          "called from their own `run`",
          member.target.name);
    }
    quantizers_.push_back(member.quantizer);
  }
  for (size_t i = 0; i < quantizers_.size(); ++i) {
    quantizers_[i]->set_probe(&probe, i);
  }
}

AttachedProbe::~AttachedProbe() {
  for (const auto& quantizer : quantizers_) {
    quantizer->set_probe(nullptr, 0);
  }
}

void AttachedProbe::warn_of_strays() const {
  for (const auto& [place, stray] : watch_.strays()) {
    if (stray.is_on) {
      warn(
          place +
          " is on but not under the model being measured, so it also rounded "
          "in the float run. Call register_module on its owner, or use an "
          "attnquant::Collector");
    }
  }
}

} // namespace attnquant::detail
