// What the codec and the cache ask of a device. Every back end rounds alike.
#pragma once

#include "scheme/groups.h"

namespace attnquant::detail {

/// Float32 tables for a Rounding, with an entry for each group or just one.
struct Scales {
  at::Tensor to_grid = {};
  at::Tensor from_grid = {};
  at::Tensor zero_point = {};
  /// The scale as its format holds it.
  at::Tensor stored = {};
};

/// The rows of a Packing, and their dynamic scales as they are stored.
struct Codes {
  at::Tensor bytes = {};
  at::Tensor scale = {};
  at::Tensor zero_point = {};
};

/// All of a codec whose every statistic is static, or lies within one row.
struct RowWork {
  const Grid& grid;
  Packing packing;
  /// The channels that share a dynamic scale. 0 if `scales` holds static ones.
  int64_t block;
  const Scales& scales;
  const at::Tensor& tensor_scale;
  const at::Tensor& bias;
  /// Multiplies the channels before the rotation.
  const at::Tensor& balance;
  /// The size of the Hadamard transform. 0 if there is none.
  int64_t rotation;
  bool rotates_back;
  /// Whether the steps work in float32, whatever the dtype of the values.
  bool is_widened;
  /// As in Scheme.
  int exact_bits;
};

struct RowOperands {
  const at::Tensor& values() const {
    return in ? *in : *out;
  }

  /// Two of these three: without `in` codes are read, without `out` written.
  const at::Tensor* in = nullptr;
  const at::Tensor* out = nullptr;
  const Codes* codes = nullptr;
  /// Where the values' first token lies in `codes`.
  int64_t first_token = 0;
};

struct AttentionWork;
struct Cached;
struct ExactTable;

enum class RowOutcome { kDeclined, kDone, kEncodedNan };

/// This class works through ATen operators. It serves every device, never reads
/// a value back to the host, and is the oracle for those that override it.
///
/// A step leaves its result in `out`, which comes from `make_output` and may be
/// the input.
class Backend {
 public:
  /// The quickest that can read `x`.
  static const Backend& of(const at::Tensor& x);
  static const Backend& aten();

  virtual ~Backend() = default;

  /// Undefined if each step makes a new tensor. May return `offered`.
  virtual at::Tensor make_output(
      const at::Tensor& x, const at::Tensor& offered) const;

  virtual void hadamard(
      const at::Tensor& x, const Groups& groups, at::Tensor& out) const;

  /// Adds `sign` times the table, and rounds to the dtype of `x`.
  virtual void shift(
      const at::Tensor& x,
      const Groups& groups,
      const at::Tensor& table,
      float sign,
      at::Tensor& out) const;

  /// The larger of `running`, if it is defined, and each group's magnitude. May
  /// return `running` itself if nothing exceeds it.
  virtual at::Tensor absmax(
      const at::Tensor& x,
      const Groups& groups,
      bool skip_nan,
      const at::Tensor& running) const;

  /// Only `aten` is sure to fill in `stored`.
  virtual Scales make_scales(
      const Grid& grid,
      const at::Tensor& amax,
      const at::Tensor& tensor_scale) const;

  virtual void quantize(
      const at::Tensor& x,
      const Groups& groups,
      const Grid& grid,
      const Scales& scales,
      at::Tensor& out) const;

  /// Enters the real tokens of `x`, whose first has this position, in the
  /// table. `is_real` is [batch, 1, token, 1], or undefined.
  virtual void keep_exact(
      const ExactTable& table,
      const at::Tensor& x,
      const at::Tensor& is_real,
      int64_t position) const;

  // The rest are shortcuts, which a back end may decline.

  /// Finds dynamic scales and rounds, in one pass.
  virtual bool measure_and_quantize(
      const at::Tensor& /*x*/,
      const Groups& /*groups*/,
      const Grid& /*grid*/,
      const at::Tensor& /*tensor_scale*/,
      const at::Tensor& /*out*/) const {
    return false;
  }

  virtual RowOutcome run_rows(
      const RowWork& /*work*/, const RowOperands& /*tensors*/) const {
    return RowOutcome::kDeclined;
  }

  /// Reads the codes directly. Undefined if it declines.
  virtual at::Tensor attend(
      const AttentionWork& /*work*/,
      const Cached& /*keys*/,
      const Cached& /*values*/) const {
    return {};
  }
};

/// With one float32 scale, and without ATen. Not for Rounding::kAffine.
std::vector<float> round_floats(
    std::vector<float> values, const Grid& grid, float amax);

} // namespace attnquant::detail
