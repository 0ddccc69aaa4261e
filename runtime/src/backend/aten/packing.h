// Between points of a grid, as float32, and the bytes that store them.
#pragma once

#include "backend/backend.h"

namespace attnquant::detail {

/// NaN gets an arbitrary code, unless the format has one for it.
at::Tensor pack(const at::Tensor& points, const Grid& grid, Packing packing);

/// Takes any dtype of one byte. The result is a new tensor.
at::Tensor unpack(
    const at::Tensor& bytes,
    int64_t channels,
    const Grid& grid,
    Packing packing);

/// That of a single code, or of a zero point.
at::ScalarType code_type(const Grid& grid);
/// Bytes, where this LibTorch has no such dtype.
at::ScalarType scale_type(const Grid& grid);

/// Between `Scales::stored` and a tensor of `scale_type`, or of its bytes.
at::Tensor pack_scales(const at::Tensor& stored, const Grid& grid);
at::Tensor unpack_scales(const at::Tensor& scales, const Grid& grid);

} // namespace attnquant::detail
