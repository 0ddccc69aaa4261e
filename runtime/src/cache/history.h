// The keys or the values of a KvCache. They follow their quantizer: floats
// while it has no codes to give, and codes from then on.
#pragma once

#include "cache/token_store.h"
#include "model/quantizer.h"

namespace attnquant::detail {

class History {
 public:
  History(std::shared_ptr<Quantizer> quantizer, std::optional<int64_t> window);
  History(const History& other);
  History& operator=(const History&) = delete;
  ~History();

  Quantizer& quantizer() const {
    return *quantizer_;
  }
  /// Fails if it has never held a token.
  const TokenStore& store() const;
  int64_t size() const {
    return store_ ? store_->pages().size() : 0;
  }
  int64_t nbytes() const {
    return counted_bytes_;
  }
  bool has_codes() const {
    return store_ && store_->codec();
  }
  bool has_graph() const {
    return graph_.defined();
  }

  /// Comes before new tokens. If it is empty, it joins the thread's Scope.
  void prepare();
  /// Comes before each use. Encodes floats if it is time to, and fails for the
  /// codes of another recipe.
  void follow(Caller caller, bool keeps_floats = false);

  struct Arrival {
    at::Tensor with_graph;
    at::Tensor values;
    at::Tensor is_real;
  };
  /// Adding tokens takes both, and only the first can refuse them.
  Arrival write(const at::Tensor& x, Caller caller);
  void commit(const Arrival& arrival);

  /// What the quantizer would return for all the tokens.
  at::Tensor read() const;
  /// Whether the store holds just that.
  bool is_as_stored() const;

  void select(const at::Tensor& indices);
  void crop(int64_t tokens);
  void clear();
  void reserve(int64_t tokens);

 private:
  TokenStore& mutable_store();
  void require_like_stored(const at::Tensor& x) const;
  void show(
      const at::Tensor& x,
      const at::Tensor& is_real,
      int64_t position,
      Caller caller) const;
  at::Tensor with_gradient(const at::Tensor& values) const;
  void hold(int64_t begin, int64_t end);
  /// Brings the quantizer's tally up to date.
  void count();

  const std::shared_ptr<Quantizer> declared_;
  /// That, or its stand-in in a scope.
  std::shared_ptr<Quantizer> quantizer_;
  const std::optional<int64_t> window_;
  int64_t reserved_ = 0;
  std::optional<TokenStore> store_;
  /// The latest tokens as they arrived, from the first that needs a gradient.
  at::Tensor graph_;
  /// The quantizer's, at the last use.
  uint64_t generation_ = 0;
  int64_t counted_bytes_ = 0;
  int64_t counted_float_bytes_ = 0;
};

} // namespace attnquant::detail
