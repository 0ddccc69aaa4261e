// How the rows of one quantizer's tokens are stored.
#pragma once

#include "model/quantizer.h"

namespace attnquant::detail::packed {

/// Immutable. The rows that it made keep it alive, but not its quantizer.
class Coding {
 public:
  /// One head goes its own way, so it has a codec with only its own tables.
  struct Head {
    std::shared_ptr<const Codec> codec;
    /// Empty if the kernel cannot read its codes.
    std::optional<RowWork> work;
  };

  /// For tokens like those of `x`, which is [..., token, channel].
  static std::shared_ptr<const Coding> of(
      Quantizer& quantizer, const at::Tensor& x, int64_t head_axes);

  /// For floats that no quantizer has fed.
  explicit Coding(const at::Tensor& x);
  Coding(Quantizer& quantizer, const at::Tensor& x, int64_t head_axes);

  /// Why it can store nothing. Usually empty.
  const std::string& obstacle() const {
    return obstacle_;
  }
  /// Null for floats. It leaves nothing rotated.
  const Codec* codec() const {
    return codec_.get();
  }
  const Head& head(int64_t index) const {
    return heads_[index];
  }
  /// How `head` counts along each axis before the tokens.
  at::IntArrayRef head_strides() const {
    return head_strides_;
  }
  const CodeLayout& layout() const {
    return layout_;
  }
  /// The tensors of a page of no tokens.
  const Codes& shape() const {
    return shape_;
  }
  at::ScalarType dtype() const {
    return dtype_;
  }
  int64_t channels() const {
    return channels_;
  }
  /// The axes before the tokens, for a single head.
  at::DimVector one_plane() const {
    return at::DimVector(head_strides_.size(), 1);
  }

  /// Null for floats.
  CacheTally* tally() const {
    return tally_.get();
  }
  void count_bytes(int64_t bytes) const {
    if (tally_) {
      tally_->add_bytes(bytes);
    }
  }
  /// Null for floats, and once the model is gone.
  std::shared_ptr<Quantizer> quantizer() const {
    return quantizer_.lock();
  }
  /// Whether its quantizer would give these codes now.
  bool is_current() const;
  /// Whether the rows of one mean the same to the other.
  bool is_like(const Coding& other) const;

 private:
  void split_tables(const at::Tensor& x);

  std::weak_ptr<Quantizer> quantizer_;
  std::shared_ptr<CacheTally> tally_;
  /// The quantizer's own.
  std::shared_ptr<const Codec> source_;
  std::shared_ptr<const Codec> codec_;
  at::ScalarType dtype_;
  int64_t channels_;
  at::DimVector head_strides_;
  std::vector<Head> heads_;
  CodeLayout layout_;
  Codes shape_;
  std::string obstacle_;
};

} // namespace attnquant::detail::packed
