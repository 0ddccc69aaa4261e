// The q, k and v quantizers of one attention site, which their names tell.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace attnquant::detail {

/// "h.0.cross_k_bmm_quantizer" is the operand 'k' of the site "h.0.cross_".
struct Operand {
  static std::optional<Operand> named(std::string_view name) {
    constexpr std::string_view kSuffix = "_bmm_quantizer";
    if (!name.ends_with(kSuffix) || name.size() == kSuffix.size()) {
      return std::nullopt;
    }
    const std::string_view site =
        name.substr(0, name.size() - kSuffix.size() - 1);
    if (!site.empty() && !site.ends_with('.') && !site.ends_with('_')) {
      return std::nullopt;
    }
    return Operand{std::string(site), name[site.size()]};
  }

  bool is_cached() const {
    return letter == 'k' || letter == 'v';
  }

  /// The quantizer whose rotation cancels this one's. Empty if there is none.
  std::string rotation_partner() const {
    switch (letter) {
      case 'q':
        return site + "k_bmm_quantizer";
      case 'k':
        return site + "q_bmm_quantizer";
      case 'v':
        return site + "context_quantizer";
      default:
        return {};
    }
  }

  std::string site;
  char letter;
};

inline bool is_key_or_value(std::string_view name) {
  const auto operand = Operand::named(name);
  return operand && operand->is_cached();
}

} // namespace attnquant::detail
