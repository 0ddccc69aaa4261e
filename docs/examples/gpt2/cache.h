#pragma once

#include <torch/torch.h>

namespace gpt2 {

/// The keys or the values of the tokens so far: [batch, head, token, channel].
class History {
 public:
  explicit History(int64_t capacity) : capacity_(capacity) {}

  /// Returns all tokens, with the new ones last.
  torch::Tensor append(const torch::Tensor& x) {
    if (!rows_.defined()) {
      rows_ = x.new_empty({x.size(0), x.size(1), capacity_, x.size(3)});
    }
    rows_.narrow(2, length_, x.size(2)).copy_(x);
    length_ += x.size(2);
    return rows_.narrow(2, 0, length_);
  }

  int64_t length() const {
    return length_;
  }

 private:
  int64_t capacity_;
  int64_t length_ = 0;
  torch::Tensor rows_;
};

/// What one layer remembers between decoding steps.
struct KvCache {
  explicit KvCache(int64_t capacity) : keys(capacity), values(capacity) {}

  History keys;
  History values;
};

} // namespace gpt2
