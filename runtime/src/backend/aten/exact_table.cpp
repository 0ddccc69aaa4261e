// Keeps an ExactTable up to date without asking the device where padding is.
#include "backend/attention.h"

#include <limits>

namespace attnquant::detail {

void Backend::keep_exact(
    const ExactTable& table,
    const at::Tensor& x,
    const at::Tensor& is_real,
    int64_t position) const {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  const int64_t slots = table.positions.size(1);
  const int64_t firsts = std::min(table.first_slots, slots);
  at::Tensor arriving =
      at::arange(
          position, position + x.size(kTokenAxis), table.positions.options())
          .expand({x.size(0), -1});
  if (is_real.defined()) {
    arriving = arriving.masked_fill(~is_real.flatten(1), -1);
  }
  const at::Tensor positions = at::cat({table.positions, arriving}, 1);
  const auto [earliest, first_sources] =
      positions.masked_fill(positions < 0, kNever)
          .topk(firsts, 1, /*largest=*/false);
  const at::Tensor first_positions =
      earliest.masked_fill(earliest == kNever, -1);
  const at::Tensor later = positions.scatter(1, first_sources, -1);
  const auto [latest, last_sources] = later.topk(slots - firsts, 1);

  const at::Tensor sources =
      at::cat({first_sources, last_sources.flip(1)}, 1).view({-1, 1, slots, 1});
  table.values.copy_(
      at::cat({table.values, x}, kTokenAxis)
          .gather(kTokenAxis, sources.expand_as(table.values)));
  table.positions.copy_(at::cat({first_positions, latest.flip(1)}, 1));
}

} // namespace attnquant::detail
