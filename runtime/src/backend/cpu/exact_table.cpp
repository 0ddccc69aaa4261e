// Keeps an ExactTable up to date in plain loops.
#include "backend/attention.h"
#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>

namespace attnquant::detail {

void CpuBackend::keep_exact(
    const ExactTable& table,
    const at::Tensor& x,
    const at::Tensor& is_real,
    int64_t position) const {
  const int64_t slots = table.positions.sizes()[1];
  const int64_t firsts = std::min(table.first_slots, slots);
  const int64_t lasts = slots - firsts;
  const at::IntArrayRef sizes = x.sizes();
  const at::IntArrayRef strides = x.strides();
  const int64_t element = x.element_size();
  const int64_t row_bytes = sizes[3] * element;
  for (int64_t b = 0; b < sizes[0]; ++b) {
    int64_t* positions =
        table.positions.mutable_data_ptr<int64_t>() + b * slots;
    int64_t* ring = positions + firsts;
    int64_t filled = std::find(positions, ring, -1) - positions;
    const int64_t* newest = std::max_element(ring, ring + lasts);
    int64_t next = lasts > 0 && *newest >= 0 ? newest + 1 - ring : 0;
    for (int64_t t = 0; t < sizes[2] && (filled < firsts || lasts > 0); ++t) {
      if (!is_real.defined() ||
          static_cast<const bool*>(is_real.const_data_ptr())
              [b * is_real.stride(0) + t * is_real.stride(2)]) {
        positions[filled < firsts ? filled++ : firsts + next++ % lasts] =
            position + t;
      }
    }
    for (int64_t slot = 0; slot < slots; ++slot) {
      const int64_t t = positions[slot] - position;
      for (int64_t h = 0; t >= 0 && h < sizes[1]; ++h) {
        std::memcpy(
            static_cast<char*>(table.values.mutable_data_ptr()) +
                ((b * sizes[1] + h) * slots + slot) * row_bytes,
            static_cast<const char*>(x.const_data_ptr()) +
                (b * strides[0] + h * strides[1] + t * strides[2]) * element,
            row_bytes);
      }
    }
  }
}

} // namespace attnquant::detail
