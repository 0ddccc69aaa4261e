// Decides which flows are attention, and which operand has which role.

#ifndef ATTNQUANT_MATCH_ATTENTION_H
#define ATTNQUANT_MATCH_ATTENTION_H

#include "Match/Flow.h"

#include <array>
#include <variant>

namespace attnquant {

enum Role : unsigned { Query, Key, Val };
constexpr std::array<Role, 3> Roles = {Query, Key, Val};
inline std::string roleName(Role R) { return {"qkv"[R]}; }
/// Presets match the names that end in this.
inline std::string memberName(Role R) { return roleName(R) + "_bmm_quantizer"; }

/// One operand of a product.
struct Use {
  const Value *Product = nullptr;
  unsigned Side = 0;
  /// In the letters b, h, t and d, with '.' for any number of batch axes.
  std::string Layout = {};

  const Value &value() const { return *Product->input(Side); }
};

struct Match {
  Flow Way;
  /// By role. Not set if there is a Problem.
  std::array<Use, 3> Operands = {};
  std::optional<Finding> Problem = {};
  /// Another context uses these scores with q and k the other way round.
  bool TradesRoles = false;
};

struct Matches {
  std::vector<Match> Found;
  /// With the flow that each is about.
  std::vector<std::pair<Flow, Finding>> NearMisses;
  /// What version 0.1 wrapped, and is no site or has a Problem now. These keep
  /// their numbers, or a state file's scales would reach another site.
  std::vector<Match> Retired;
};

Matches matchAttention(const Graph &G);

/// For --assume-attention: takes the class's only two products for attention.
/// IsOwn tells the class's products from those of its submodules.
std::variant<Match, Finding>
assumeAttention(const Graph &G, llvm::function_ref<bool(const Value &)> IsOwn,
                const Place &Class);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_ATTENTION_H
