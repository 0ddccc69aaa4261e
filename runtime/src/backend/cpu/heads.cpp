#include "backend/cpu/heads.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/tiling.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

void set_format(
    kernels::Head& head,
    const RowWork* codec,
    at::ScalarType dtype,
    int64_t channels) {
  head.has_codes = codec != nullptr;
  head.exact_bits = codec ? codec->exact_bits : 0;
  head.format = codec ? row_format(*codec, dtype, channels)
                      : kernels::RowFormat{
                            .dtype = kernel_dtype(dtype), .channels = channels};
}

void set_tables(kernels::Head& head, const RowWork* codec, int64_t index) {
  const auto row = [&](const at::Tensor& t) { return head_of(t, 0, index); };
  head.from_grid = codec ? row(codec->scales.from_grid) : kernels::Strided();
  head.zero_point = codec ? row(codec->scales.zero_point) : kernels::Strided();
  head.bias = codec ? row(codec->bias) : kernels::Strided();
  head.balance = codec ? row(codec->balance) : kernels::Strided();
}

} // namespace

kernels::Strided head_of(
    const at::Tensor& t, int64_t batch, int64_t head, int64_t token) {
  if (!t.defined()) {
    return {};
  }
  const at::IntArrayRef sizes = t.sizes();
  const at::IntArrayRef strides = t.strides();
  const int64_t bytes = t.element_size();
  const auto stride = [&](int64_t axis) {
    return broadcast_stride(sizes, strides, axis, 4) * bytes;
  };
  return {
      static_cast<char*>(const_cast<void*>(t.const_data_ptr())) +
          batch * stride(0) + head * stride(1) + token * stride(2),
      stride(2),
      stride(3)};
}

PageEntries::Entries::Entries(const at::Tensor& t)
    : count(t.defined() ? t.sizes().back() : 0),
      bytes(t.defined() ? t.element_size() : 0) {}

PageEntries::PageEntries(const Codes& shape)
    : rows_(shape.bytes),
      scales_(shape.scale),
      zero_points_(shape.zero_point) {}

kernels::Run PageEntries::locate(const PageRun& run, int64_t plane) const {
  const Page& page = *run.page;
  const auto table = [&](char* address, const Entries& entries) {
    if (!address) {
      return kernels::Strided();
    }
    const int64_t first = plane * entries.count * page.capacity + run.offset;
    return kernels::Strided{
        address + first * entries.bytes,
        entries.bytes,
        page.capacity * entries.bytes};
  };
  const int64_t first_row = plane * page.capacity + run.offset;
  return {
      run.tokens,
      page.addresses[0] + first_row * rows_.count * rows_.bytes,
      table(page.addresses[1], scales_),
      table(page.addresses[2], zero_points_)};
}

CachedHeads::CachedHeads(const Cached& cached)
    : cached_(cached),
      batch_(cached.shape.bytes.size(0)),
      heads_(cached.shape.bytes.size(1)),
      entries_(cached.shape) {
  set_format(
      head_,
      cached.codec ? &*cached.codec : nullptr,
      cached.dtype,
      cached.channels);
}

const kernels::Head& CachedHeads::at(int64_t index) {
  const int64_t batch = batch_ > 1 ? index / heads_ : 0;
  const int64_t head = index % heads_;
  runs_.clear();
  for (const PageRun& run : cached_.runs) {
    runs_.push_back(entries_.locate(run, batch * heads_ + head));
  }
  head_.runs = runs_;
  if (cached_.exact) {
    const at::Tensor& positions = cached_.exact->positions;
    const int64_t slots = positions.size(1);
    const int64_t* row =
        static_cast<const int64_t*>(positions.const_data_ptr()) + batch * slots;
    const kernels::Strided values = head_of(cached_.exact->values, batch, head);
    exact_.clear();
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (row[slot] >= cached_.first_position) {
        exact_.push_back(
            {row[slot] - cached_.first_position, values.at<char>(slot)});
      }
    }
    std::ranges::sort(exact_, {}, &kernels::ExactRow::token);
    head_.exact = exact_;
  }
  set_tables(head_, cached_.codec ? &*cached_.codec : nullptr, head);
  return head_;
}

const kernels::Head& StretchedHeads::at(int64_t index, size_t stretch) {
  const Stretch& own = heads_[index][stretch];
  const PageEntries entries(*own.shape);
  runs_.clear();
  for (const Stretch::Run& run : own.runs) {
    runs_.push_back(entries.locate(run, run.plane));
  }
  head_.runs = runs_;
  exact_.clear();
  for (const auto& [token, values] : own.exact) {
    exact_.push_back({token, values});
  }
  head_.exact = exact_;
  set_format(head_, own.codec, own.dtype, own.channels);
  set_tables(head_, own.codec, 0);
  return head_;
}

} // namespace attnquant::detail
