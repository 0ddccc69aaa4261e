// Random programs, each run on packed tensors and on floats. All values lie on
// one grid, so that encoding a float changes nothing.
#include "packed_support.h"

#include <torch/csrc/autograd/autograd.h>

#include <random>

namespace attnquant::test {
namespace {

constexpr int64_t kWidth = 6;

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {
    torch::manual_seed(seed);
    quantize(
        site_,
        Recipe::parse(
            "quant_cfg: [{regex: '[kv]_bmm', cfg: {constant_amax: 7.9375, "
            "narrow_range: true}}]"));
    pool_.push_back(fresh({2, 2, 3, kWidth}));
  }

  void step() {
    const Pair x = any();
    const int64_t kind = below(10);
    if (kind < 2 || x.floats.dim() < 2 || x.floats.numel() > 2000) {
      keep(start());
    } else if (kind < 4) {
      keep(both(view_for(x.floats), x));
    } else if (kind < 6) {
      const auto [operation, other] = copy_for(x);
      keep(both(operation, x, other));
    } else if (kind < 8) {
      write(x);
    } else {
      read(x);
    }
  }

  void check_all() const {
    for (const Pair& pair : pool_) {
      ASSERT_TRUE(unpack(pair.packed).equal(pair.floats)) << log_;
    }
  }

  CacheUsage usage() {
    return cache_usage(site_);
  }
  void clear() {
    pool_.clear();
  }

 private:
  struct Pair {
    Tensor packed;
    Tensor floats;
  };
  using Operation = std::function<Tensor(const Tensor&, const Tensor&)>;
  struct Named {
    const char* name;
    Operation run;
  };
#define NAMED(...)                                                         \
  Named {                                                                  \
    #__VA_ARGS__,                                                          \
        [=](const Tensor& a, [[maybe_unused]] const Tensor& b) -> Tensor { \
          return __VA_ARGS__;                                              \
        }                                                                  \
  }

  int64_t below(int64_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }
  Named one_of(const std::vector<Named>& choices) {
    return choices[below(std::ssize(choices))];
  }
  Pair any() {
    return pool_[below(std::ssize(pool_))];
  }
  void keep(const Pair& pair) {
    if (pair.floats.defined() && pair.floats.numel() > 0) {
      (pool_.size() < 6 ? pool_.emplace_back() : pool_[below(6)]) = pair;
    }
  }

  static Tensor on_grid(at::IntArrayRef sizes) {
    return torch::randint(-127, 128, sizes) / 16;
  }
  Pair fresh(at::IntArrayRef sizes) {
    const Tensor x = on_grid(sizes);
    return {(below(4) == 0 ? site_.v : site_.k)(x), x};
  }
  Pair start() {
    const std::vector<int64_t> sizes{
        1 + below(2), 1 + below(3), below(9) == 0 ? 140 : 1 + below(5), kWidth};
    if (below(2) == 0) {
      return fresh(sizes);
    }
    const Tensor x = below(2) == 0 ? on_grid(sizes) : torch::zeros(sizes);
    return {packable(x.clone()), x};
  }
  /// Packed in some layout, or floats, or zeros.
  Pair shaped(at::IntArrayRef sizes, at::ScalarType dtype) {
    Pair pair = fresh(sizes);
    if (const int64_t kind = below(8); kind == 0) {
      pair.packed = pair.floats;
    } else if (kind == 1) {
      pair.packed = pair.floats.zero_();
    } else if (sizes.back() != kWidth) {
      pair.packed = site_.k(pair.floats.mT()).mT().contiguous();
    }
    return {pair.packed.to(dtype), pair.floats.to(dtype)};
  }

  /// Both fail, or both give tensors of the same kind.
  Pair both(const Named& operation, const Pair& x, const Pair& y = {}) {
    log_ += c10::str(
        operation.name, " on ", x.floats.sizes(), x.floats.strides(), "\n");
    Pair result;
    const std::string expected =
        error_of([&] { result.floats = operation.run(x.floats, y.floats); });
    if (!expected.empty()) {
      return {};
    }
    EXPECT_EQ(
        error_of([&] { result.packed = operation.run(x.packed, y.packed); }),
        "")
        << log_;
    if (!result.packed.defined()) {
      return {};
    }
    EXPECT_EQ(result.packed.dtype(), result.floats.dtype()) << log_;
    EXPECT_EQ(result.packed.sizes(), result.floats.sizes()) << log_;
    return result;
  }

  Named view_for(const Tensor& x) {
    const int64_t i = below(x.dim());
    const int64_t j = below(x.dim());
    const int64_t first = below(x.size(i));
    const int64_t count = 1 + below(x.size(i) - first);
    return one_of(
        {NAMED(a.narrow(i, first, count)),
         NAMED(a.slice(i, first, {}, 2)),
         NAMED(a.select(i, first)),
         NAMED(a.transpose(i, j)),
         NAMED(a.unsqueeze(i)),
         NAMED(a.squeeze()),
         NAMED(a.chunk(2, i).back()),
         NAMED(a.diagonal(0, i, j)),
         NAMED(a.unfold(i, count, 1)),
         NAMED(a.detach())});
  }

  /// Each result is new, so that its strides cannot change what aliases it.
  std::pair<Named, Pair> copy_for(const Pair& x) {
    const int64_t i = below(x.floats.dim());
    std::vector<int64_t> sizes = x.floats.sizes().vec();
    const Tensor indices = torch::randint(sizes[i], {1 + below(3)}, at::kLong);
    std::vector<int64_t> times(sizes.size(), 1);
    times[i] = 2;
    sizes[i] = below(2) == 0 ? sizes[i] : 1;
    const auto dtype = below(2) == 0 ? at::kBFloat16 : at::kFloat;
    return {
        one_of(
            {NAMED(a.clone()),
             NAMED(a.clone().contiguous().flatten(i)),
             NAMED(a.to(dtype, false, /*copy=*/true)),
             NAMED(a * -1),
             NAMED(a.abs()),
             NAMED(a.roll(1, i)),
             NAMED(a.repeat(times)),
             NAMED(a.repeat_interleave(2, i)),
             NAMED(a.index_select(i, indices)),
             NAMED(a.transpose(0, i).index({indices})),
             NAMED(torch::stack({a, b}, i)),
             NAMED(torch::cat({a, b}, i)),
             NAMED(torch::cat({a, b}, i)),
             NAMED(torch::cat({b, a, b}, i))}),
        shaped(sizes, x.floats.scalar_type())};
  }

  void write(const Pair& x) {
    const int64_t i =
        below(2) == 0 ? x.floats.dim() - 2 : below(x.floats.dim());
    const int64_t first = below(x.floats.size(i));
    const int64_t count = 1 + below(x.floats.size(i) - first);
    const Tensor indices = torch::randperm(x.floats.size(i)).slice(0, 0, count);
    std::vector<at::indexing::TensorIndex> at(i, at::indexing::Slice());
    at.emplace_back(indices);
    const Pair values =
        shaped(x.floats.narrow(i, 0, count).sizes(), x.floats.scalar_type());
    if (!x.floats.is_non_overlapping_and_dense() && has_overlap(x.floats)) {
      return; // LibTorch does not say which write wins.
    }
    both(
        one_of(
            {NAMED(a.narrow(i, first, count).copy_(b)),
             NAMED(a.narrow(i, first, count).copy_(b)),
             NAMED(a.select(i, first).copy_(b.select(i, 0))),
             NAMED(a.narrow(i, first, count).copy_(b.narrow(0, 0, 1))),
             NAMED(a.narrow(i, 0, count)
                       .copy_(a.narrow(i, first, count).clone())),
             NAMED(Tensor(a).index_put_(at, b)),
             NAMED(a.index_copy_(i, indices, b)),
             NAMED(a.narrow(i, first, count).zero_()),
             NAMED(a.narrow(i, first, count).fill_(0.5)),
             NAMED(a.narrow(i, first, count).neg_()),
             NAMED(a.narrow(i, first, count).div_(-1)),
             NAMED(a.mul_(-1)),
             NAMED(a.index_fill_(i, indices, 1))}),
        x,
        values);
  }

  static bool has_overlap(const Tensor& x) {
    const Tensor places =
        torch::arange(static_cast<int64_t>(x.storage().nbytes()))
            .as_strided(x.sizes(), x.strides());
    return places.flatten().bincount().max().item<int64_t>() > 1;
  }

  void read(const Pair& x) {
    const auto floats = [&](int64_t columns) {
      std::vector<int64_t> sizes = x.floats.sizes().vec();
      sizes.end()[-2] = 1 + below(3);
      sizes.back() = columns;
      return torch::randn(sizes, x.floats.options()) / 4;
    };
    const bool learns = at::GradMode::is_enabled() && below(3) == 0;
    const Tensor q = floats(x.floats.size(-1)).requires_grad_(learns);
    const Tensor p = floats(x.floats.size(-2));
    const Tensor mask = p > -0.2;
    if (!is_torch_from(5)) {
      mask.select(-1, 0).fill_(true); // Its floats give NaN for an empty row.
    }
    const Pair result = both(
        one_of(
            {NAMED(q.matmul(a.mT())),
             NAMED(p.matmul(a / 3)),
             NAMED(a.matmul(q.mT())),
             NAMED(torch::einsum("...qd,...kd->...qk", {q, 0.3 * a})),
             NAMED(p.baddbmm(q, a.mT(), 0.5, 2)),
             NAMED(torch::scaled_dot_product_attention(q, a, b, mask)),
             NAMED(
                 torch::scaled_dot_product_attention(
                     q, a * 0.5, b, {}, 0, true)),
             NAMED(a.sum(-2) + b.amax(-2))}),
        x,
        shaped(x.floats.sizes(), x.floats.scalar_type()));
    if (!result.floats.defined()) {
      return;
    }
    const double tolerance = x.floats.dtype() == at::kFloat ? 2e-3 : 1e-1;
    const auto is_close = [&](const Tensor& actual, const Tensor& expected) {
      return (actual - expected).norm().item<double>() <=
             tolerance * (1 + expected.norm().item<double>());
    };
    EXPECT_TRUE(is_close(result.packed, result.floats)) << log_;
    ASSERT_EQ(result.packed.requires_grad(), result.floats.requires_grad());
    if (result.floats.requires_grad()) {
      const auto gradient = [&](const Tensor& y) {
        return torch::autograd::grad({y.sum()}, {q})[0];
      };
      EXPECT_TRUE(is_close(gradient(result.packed), gradient(result.floats)))
          << log_;
    }
  }
#undef NAMED

  std::mt19937 random_;
  PackedSite site_;
  std::vector<Pair> pool_;
  std::string log_;
};

class PackedPrograms : public Test {};

TEST_F(PackedPrograms, GiveWhatFloatsGive) {
  constexpr int kPrograms = 12;
  unsigned seed = 0;
  int64_t fused = 0;
  in_every_mode([&] {
    for (int i = 0; i < kPrograms && !HasFailure(); ++i) {
      SCOPED_TRACE(++seed);
      RandomProgram program(seed);
      warnings_of([&] {
        for (int step = 0; step < 60 && !HasFailure(); ++step) {
          program.step();
          program.check_all();
        }
      });
      program.clear();
      fused += program.usage().fused_calls;
      EXPECT_EQ(program.usage().bytes, 0);
      EXPECT_EQ(program.usage().float_bytes, 0);
    }
  });
  EXPECT_GT(fused, 50);
}

} // namespace
} // namespace attnquant::test
