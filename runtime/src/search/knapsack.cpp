#include "search/knapsack.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace attnquant::detail {
namespace {

constexpr double kBuckets = 16384;

/// Choices from the lists so far.
struct Path {
  /// Beyond those of the cheapest choices.
  double bits = 0;
  double harm = 0;
  size_t choice = 0;
  size_t previous = 0;
};

/// The paths that no cheaper one matches, by rising bits. The first always
/// stays, so that the later lists still fit.
std::vector<Path> frontier(std::vector<Path> paths, double resolution) {
  std::ranges::stable_sort(paths, {}, [](const Path& path) {
    return std::tuple(path.bits, path.harm);
  });
  const auto bucket = [&](const Path& path) {
    return std::ceil(path.bits / resolution);
  };
  std::vector<Path> kept{paths.front()};
  for (const Path& path : paths) {
    if (path.harm < kept.back().harm) {
      if (bucket(path) == bucket(kept.back())) {
        kept.pop_back();
      }
      kept.push_back(path);
    }
  }
  return kept;
}

} // namespace

double fewest_bits(const std::vector<Choice>& list) {
  return std::ranges::min(list, {}, &Choice::bits).bits;
}

std::vector<size_t> least_harm(
    const std::vector<std::vector<Choice>>& lists, double budget) {
  double spare = budget;
  for (const std::vector<Choice>& list : lists) {
    spare -= fewest_bits(list);
  }
  spare = std::max(spare, 0.0);

  std::vector<std::vector<Path>> stages{{Path()}};
  for (const std::vector<Choice>& list : lists) {
    const std::vector<Path>& before = stages.back();
    const double least = fewest_bits(list);
    std::vector<Path> paths;
    for (size_t previous = 0; previous < before.size(); ++previous) {
      for (size_t i = 0; i < list.size(); ++i) {
        const double bits = before[previous].bits + (list[i].bits - least);
        if (bits <= spare) {
          paths.push_back(
              {bits, before[previous].harm + list[i].harm, i, previous});
        }
      }
    }
    stages.push_back(frontier(std::move(paths), spare / kBuckets));
  }

  std::vector<size_t> chosen(lists.size());
  size_t index = stages.back().size() - 1;
  for (size_t i = lists.size(); i > 0; --i) {
    chosen[i - 1] = stages[i][index].choice;
    index = stages[i][index].previous;
  }
  return chosen;
}

} // namespace attnquant::detail
