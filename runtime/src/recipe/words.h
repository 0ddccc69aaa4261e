// The words of recipe files, in the order of their enums.
#pragma once

#include <string_view>

namespace attnquant::detail {

inline constexpr std::string_view kOpNames[] = {"attention", "linear", "conv"};
inline constexpr std::string_view kTypeNames[] = {"static", "dynamic"};
inline constexpr std::string_view kRotateModeNames[] = {
    "rotate", "rotate_back"};
/// Odd ones are symmetric.
inline constexpr std::string_view kQSchemeNames[] = {
    "affine", "symmetric", "per_tensor_affine", "per_tensor_symmetric"};
inline constexpr std::string_view kBiasMethodNames[] = {"mean", "max_min"};
inline constexpr std::string_view kCalibratorNames[] = {
    "max",
    "min_max",
    "moving_average",
    "percentile",
    "entropy",
    "mse",
    "mse_search",
    "histogram"};

template <typename Enum, size_t N>
std::string_view name_of(Enum value, const std::string_view (&names)[N]) {
  return names[static_cast<size_t>(value)];
}

} // namespace attnquant::detail
