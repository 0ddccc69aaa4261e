// One choice from each list, for the least harm within a budget.
#pragma once

#include <cstddef>
#include <vector>

namespace attnquant::detail {

struct Choice {
  double bits = 0;
  double harm = 0;
};

double fewest_bits(const std::vector<Choice>& list);

/// Gives an index into each list. The cheapest choices must fit the budget.
/// The result fits too. Of partial sums within 1/16,384 of the spare bits of
/// each other only the best is followed, so with many sizes it may miss the
/// optimum by that much budget for each list.
std::vector<size_t> least_harm(
    const std::vector<std::vector<Choice>>& lists, double budget);

} // namespace attnquant::detail
