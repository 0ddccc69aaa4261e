#include "measure/lengths.h"

#include "scheme/exact_tokens.h"

#include <algorithm>
#include <cmath>

namespace attnquant::detail {

int64_t tokens_in(at::IntArrayRef sizes) {
  return sizes.size() < 2 ? 1 : token_count(sizes);
}

void Lengths::add(const ProbedCall& call, double padding, bool grows) {
  std::vector<int64_t> sizes = call.input.sizes().vec();
  const int64_t given = tokens_in(sizes);
  const int64_t tokens = call.cached ? call.cached->held : given;
  const bool goes_on =
      call.cached ? tokens > given
                  : tokens == open_tokens_ || (grows && tokens > open_tokens_);
  if (open_ && goes_on && --counts_[*open_] == 0) {
    counts_.erase(*open_);
  }
  // A cache shows only its new tokens.
  open_padding_ = padding + (call.cached && goes_on ? open_padding_ : 0);
  open_tokens_ = tokens;
  if (sizes.size() >= 2) {
    sizes.end()[kTokenAxis] =
        std::max<int64_t>(tokens - std::llround(open_padding_), 1);
  }
  open_ = Shape(std::move(sizes), call.input.scalar_type(), call.head_axes);
  ++counts_[*open_];
}

void Lengths::end_run() {
  open_.reset();
  open_tokens_ = 0;
  open_padding_ = 0;
}

Footprint Lengths::footprint(const Setting& setting) const {
  Footprint total;
  for (const auto& [shape, count] : counts_) {
    const auto& [sizes, dtype, head_axes] = shape;
    const Footprint one =
        detail::footprint(setting, sizes, dtype, head_axes, {});
    const auto times = static_cast<double>(count);
    total += {one.values * times, one.bits * times};
  }
  return total;
}

int64_t Lengths::longest() const {
  int64_t most = 0;
  for (const auto& entry : counts_) {
    most = std::max(most, tokens_in(std::get<0>(entry.first)));
  }
  return most;
}

} // namespace attnquant::detail
