#pragma once

#include "model/collection.h"

#include <vector>

namespace attnquant::detail {

/// Puts the quantizers back as they were, unless it is committed.
class Transaction {
 public:
  explicit Transaction(const std::vector<Member>& members) {
    for (const Member& member : members) {
      before_.emplace_back(member.quantizer, member.quantizer->state());
    }
  }
  ~Transaction() {
    for (auto& [quantizer, state] : before_) {
      quantizer->set_state(std::move(state));
    }
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  void commit() {
    before_.clear();
  }

 private:
  std::vector<std::pair<std::shared_ptr<Quantizer>, State>> before_;
};

/// Gives the quantizer a frozen state, on the device that it was sent to.
inline void install(Quantizer& quantizer, State state) {
  quantizer.set_state(std::move(state));
  if (const auto device = quantizer.device()) {
    quantizer.to(*device, /*non_blocking=*/false);
  }
}

} // namespace attnquant::detail
