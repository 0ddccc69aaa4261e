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

/// The program's own settings win over the environment's. This takes the
/// quantizers from the Steward, and gives them back unless it is committed.
class TakeOver {
 public:
  explicit TakeOver(const std::vector<Member>& members) {
    for (const Member& member : members) {
      Quantizer& quantizer = *member.quantizer;
      if (const Care care = quantizer.care(); care != Care::kNone) {
        quantizer.set_care(Care::kNone);
        taken_.push_back({member.quantizer, care, quantizer.state()});
        quantizer.set_state({});
      }
    }
  }
  ~TakeOver() {
    for (auto& [quantizer, care, state] : taken_) {
      quantizer->set_state(std::move(state));
      quantizer->set_care(care);
    }
  }
  TakeOver(const TakeOver&) = delete;
  TakeOver& operator=(const TakeOver&) = delete;

  void commit() {
    for (const Taken& taken : std::exchange(taken_, {})) {
      process_steward->release(taken.state);
    }
  }

 private:
  struct Taken {
    std::shared_ptr<Quantizer> quantizer;
    Care care;
    State state;
  };
  std::vector<Taken> taken_;
};

/// Gives the quantizer a frozen state, on the device that it was sent to.
inline void install(Quantizer& quantizer, State state) {
  quantizer.set_state(std::move(state));
  if (const auto device = quantizer.device()) {
    quantizer.to(*device, /*non_blocking=*/false);
  }
}

} // namespace attnquant::detail
