// Tokens as floats, or as codes with the rows of the exact ones beside them.
#pragma once

#include "cache/pages.h"
#include "quant/codec.h"

namespace attnquant::detail {

Packing packing_of(const Scheme& scheme);

/// A page of no tokens, for those of [..., token, channel]. Without a codec it
/// holds floats. Fails, saying why, if no cache can hold the codec's codes.
Codes shape_of_pages(
    const Codec* codec, const at::Tensor& x, int64_t head_axes);

/// Without a codec, it stores floats and marks their padding. With one, it
/// marks the values that are no number.
class TokenStore {
 public:
  /// For tokens like those of `x`. Fails, saying why, if no
  /// cache can hold the codec's codes.
  TokenStore(
      std::shared_ptr<const Codec> codec,
      const at::Tensor& x,
      const Room& room);

  /// Its tensors are its own.
  TokenStore clone() const;

  /// Null for floats.
  const Codec* codec() const {
    return codec_.get();
  }
  const Pages& pages() const {
    return pages_;
  }
  int64_t nbytes() const;
  int64_t float_bytes() const;
  at::ScalarType dtype() const {
    return dtype_;
  }
  c10::Device device() const {
    return pages_.shape().bytes.device();
  }
  /// [batch, head, tokens, channel]
  std::array<int64_t, 4> sizes(int64_t tokens) const;

  /// Adding tokens takes both, and only the first can refuse them. `is_real` is
  /// [batch, 1, token, 1], or undefined.
  void write(const at::Tensor& x, const at::Tensor& is_real);
  void commit(const at::Tensor& x, const at::Tensor& is_real);

  /// Keeps the tokens between these positions.
  void hold(int64_t begin, int64_t end);
  void select(const at::Tensor& indices);
  void reserve(int64_t tokens) {
    pages_.reserve(tokens);
  }

  /// A new tensor.
  at::Tensor read(int64_t begin, int64_t end) const;
  /// For floats. Undefined if there is no padding.
  at::Tensor is_real(int64_t begin, int64_t end) const;
  /// For each sequence, as [batch, 1, 1, 1]: how many real tokens lie before
  /// `position`. It may stop counting at the codec's `keep_first`.
  at::Tensor real_before(int64_t position) const;

  /// Empty if only `read` gives the right values.
  std::optional<Cached> for_backend() const;

 private:
  void keep_exact(const at::Tensor& x, const at::Tensor& is_real);
  /// `rows` is [batch * head * token + 1, channel]. What lies outside the
  /// positions goes to its last row.
  void overlay_exact(const at::Tensor& rows, int64_t begin, int64_t end) const;

  std::shared_ptr<const Codec> codec_;
  CodeLayout layout_;
  at::ScalarType dtype_;
  int64_t channels_;
  Pages pages_;
  ExactTable exact_;
  int64_t last_slots_ = 0;
};

} // namespace attnquant::detail
