// Products and attention that read codes. Matrices that meet the same line go
// to the kernel together, which undoes any repeat of the heads.
#include "backend/stretches.h"
#include "packed/internals.h"
#include "packed/notices.h"
#include "packed/operators.h"
#include "packed/sheet.h"

#include <c10/util/strides.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace attnquant::detail::packed {
namespace {

at::IntArrayRef batch_of(const at::Tensor& x) {
  return x.sizes().slice(0, x.dim() - 2);
}

at::DimVector with_matrix(
    at::IntArrayRef batch, int64_t rows, int64_t columns) {
  at::DimVector sizes(batch);
  sizes.append({rows, columns});
  return sizes;
}

/// Empty if they do not broadcast.
std::optional<at::DimVector> broadcast(at::IntArrayRef a, at::IntArrayRef b) {
  at::DimVector sizes(a.size() < b.size() ? b : a);
  const at::IntArrayRef other = a.size() < b.size() ? a : b;
  for (int64_t i = 1; i <= std::ssize(other); ++i) {
    int64_t& size = sizes.end()[-i];
    size = size == 1 ? other.end()[-i] : size;
  }
  return at::is_expandable_to(other, sizes) ? std::optional(sizes)
                                            : std::nullopt;
}

bool are_alike(std::initializer_list<const at::Tensor*> operands) {
  // Autocast would choose other dtypes.
  return c10::impl::tls_is_dispatch_key_excluded(
             c10::DispatchKey::AutocastCPU) &&
         std::ranges::all_of(operands, [&](const at::Tensor* x) {
           return is_cpu_floats(*x) && x->dim() >= 2 && x->numel() > 0 &&
                  x->dtype() == (*operands.begin())->dtype();
         });
}

/// False if the kernel cannot read some of the span.
bool list_stretches(const Span& span, Stretches& stretches) {
  bool is_readable = true;
  const Piece* last = nullptr;
  span.for_each_piece([&](const Piece& piece,
                          int64_t skipped,
                          int64_t position,
                          int64_t tokens) {
    const Piece* before = std::exchange(last, &piece);
    if (!piece.block) {
      return;
    }
    if (!before || !before->has_format_of(piece)) {
      const Coding& coding = *piece.block->coding;
      const std::optional<RowWork>& work = coding.head(piece.head).work;
      is_readable &= (work || !coding.codec()) &&
                     kernel_reads(coding.dtype(), coding.channels());
      stretches.push_back(
          {coding.dtype(),
           coding.channels(),
           &coding.shape(),
           work ? &*work : nullptr,
           piece.factor,
           position});
    }
    const Page& page = piece.block->page;
    is_readable &= !page.marks.defined();
    Stretch& stretch = stretches.back();
    stretch.runs.push_back(
        {{&page, piece.offset + skipped, tokens}, piece.plane});
    stretch.tokens += tokens;
  });
  for (Stretch& stretch : stretches) {
    const int64_t first = stretch.first_token;
    for (const ExactToken& token : span.exact(first, first + stretch.tokens)) {
      stretch.exact.push_back(
          {token.position - span.first - first, token.values->bytes.data()});
    }
  }
  return is_readable;
}

/// The keys or the values of a product.
struct Operand {
  /// Each matrix of `own`, the batch of the spans, serves `repeats` in a row.
  void spread(at::IntArrayRef own, at::IntArrayRef batch, int64_t repeats = 1) {
    const at::DimVector dense = c10::contiguous_strides(own);
    at::DimVector strides(batch.size() + 1, 0);
    for (int64_t i = 1; i <= std::ssize(own); ++i) {
      strides.end()[-1 - i] = own.end()[-i] > 1 ? dense.end()[-i] : 0;
    }
    at::DimVector sizes(batch);
    if (repeats > 1) {
      sizes.back() /= repeats;
      sizes.push_back(repeats);
    }
    indices = offsets_of(sizes, strides);
  }

  std::pair<const Line*, int64_t> identity(int64_t matrix) const {
    const Span& span = spans[indices[matrix]];
    return {span.line.get(), span.first};
  }

  Spans spans;
  /// That of the span for each matrix of the other operand.
  Offsets indices = {};
  /// One for each group of matrices.
  std::vector<Stretches> heads = {};
};

/// Fills in the operands' heads, and gives the order of the matrices. Empty if
/// the kernel cannot read them.
std::optional<Offsets> group_matrices(
    std::initializer_list<Operand*> operands, Readers& readers) {
  const auto identity = [&](int64_t matrix) {
    return std::pair(
        operands.begin()[0]->identity(matrix),
        operands.end()[-1]->identity(matrix));
  };
  Offsets order(operands.begin()[0]->indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t matrix) {
    return std::pair(identity(matrix), matrix);
  });
  int64_t group = std::ssize(order);
  for (int64_t i = 1; i < std::ssize(order); ++i) {
    if (identity(order[i]) != identity(order[i - 1])) {
      group = std::gcd(group, i);
    }
  }
  for (Operand* operand : operands) {
    operand->heads.resize(order.size() / group);
    for (size_t i = 0; i < operand->heads.size(); ++i) {
      const Span& span = operand->spans[operand->indices[order[i * group]]];
      if (!list_stretches(span, operand->heads[i])) {
        return std::nullopt;
      }
      readers.add(span);
    }
  }
  return order;
}

/// In float32, with the whole batch.
at::Tensor multiplied(
    const at::Tensor& left,
    const Operand& right,
    at::IntArrayRef order,
    at::IntArrayRef sizes,
    bool sums_channels) {
  at::DimVector left_sizes(sizes);
  left_sizes.back() = left.size(-1);
  at::Tensor out = at::zeros(sizes, at::kFloat);
  multiply_stretches(
      (left.sizes() == at::IntArrayRef(left_sizes) ? left
                                                   : left.expand(left_sizes))
          .to(at::kFloat)
          .contiguous(),
      right.heads,
      order,
      sums_channels,
      out);
  return out;
}

/// In float32. Undefined if it declines.
at::Tensor product_of(
    const at::Tensor& left, const at::Tensor& right, const char* operation) {
  if (!are_alike({&left, &right}) || left.size(-1) != right.size(-2)) {
    return {};
  }
  const Sheet* sheet = Sheet::of(right);
  if (!sheet) {
    const at::Tensor flipped =
        Sheet::of(left) ? product_of(right.mT(), left.mT(), operation)
                        : at::Tensor();
    return flipped.defined() ? flipped.mT().contiguous() : flipped;
  }
  const std::optional<Axes> axes = sheet->axes_of(right);
  const std::optional<at::DimVector> batch =
      broadcast(batch_of(left), batch_of(right));
  const int64_t last = right.dim() - 1;
  if (!axes || !batch || axes->channel < last - 1 ||
      right.scalar_type() == at::kDouble) {
    return {};
  }
  const bool sums_channels = axes->channel != last;
  std::optional<Spans> spans =
      sheet->read(right, {sums_channels ? last : last - 1, axes->channel});
  if (!spans) {
    return {};
  }
  Operand operand{*std::move(spans)};
  operand.spread(batch_of(right), *batch);
  Readers readers;
  const std::optional<Offsets> order = group_matrices({&operand}, readers);
  if (!order) {
    return {};
  }
  readers.count_fused();
  return multiplied(
      floats_of(left, operation),
      operand,
      *order,
      with_matrix(*batch, left.size(-2), right.size(-1)),
      sums_channels);
}

at::Tensor batched_product_of(
    const at::Tensor& left, const at::Tensor& right, const char* operation) {
  return left.dim() == 3 && right.dim() == 3 && left.size(0) == right.size(0)
             ? product_of(left, right, operation)
             : at::Tensor();
}

bool have_ranks(Arguments arguments, int64_t left, int64_t right) {
  return arguments[0].toTensor().dim() == left &&
         arguments[1].toTensor().dim() == right;
}

at::Tensor in_dtype_of(const at::Tensor& model, const at::Tensor& x) {
  return x.defined() && x.dtype() != model.dtype() ? x.to(model.dtype()) : x;
}

/// The factor of heads that are each one stretch of `tokens`, and all alike.
std::optional<double> common_factor(const Operand& operand, int64_t tokens) {
  const auto is_whole = [&](const Stretches& head) {
    return head.size() == 1 && head[0].tokens == tokens &&
           head[0].factor == operand.heads[0][0].factor;
  };
  return std::ranges::all_of(operand.heads, is_whole)
             ? std::optional(operand.heads[0][0].factor)
             : std::nullopt;
}

/// As [batch, head, row, column].
at::Tensor in_four_axes(const at::Tensor& x) {
  return x.dim() == 4
             ? x
             : x.reshape(
                   {x.dim() > 4 ? x.size(0) : 1, -1, x.size(-2), x.size(-1)});
}

/// Attention whose query has the whole batch, and whose mask all the scores.
struct AttentionCall {
  at::Tensor at_once(double key_factor, double value_factor) const {
    const at::Tensor y = attend_stretches(
        {in_four_axes(query),
         mask.defined() ? in_four_axes(mask) : mask,
         scale * key_factor,
         is_causal,
         0,
         tokens},
        keys.heads,
        values.heads,
        order);
    if (value_factor != 1) {
      y.mul_(value_factor);
    }
    return query.dim() == 4 ? y : at::_unsafe_view(y, result_sizes());
  }

  /// For heads with zeros, or with several formats.
  at::Tensor in_two_products() const {
    const int64_t rows = query.size(-2);
    const at::Tensor scores = multiplied(
                                  query,
                                  keys,
                                  order,
                                  with_matrix(batch_of(query), rows, tokens),
                                  true)
                                  .mul_(scale);
    const at::Tensor shift =
        is_causal ? at::ones({rows, tokens}, at::kBool).tril() : mask;
    if (shift.defined() && shift.scalar_type() == at::kBool) {
      scores.add_(at::where(shift, 0.0f, -INFINITY));
    } else if (shift.defined()) {
      scores.add_(shift);
    }
    // As in LibTorch, a query that sees nothing gives zeros.
    const at::Tensor weights = scores.softmax(-1).masked_fill_(
        scores.amax(-1, /*keepdim=*/true).isneginf(), 0);
    return in_dtype_of(
        query, multiplied(weights, values, order, result_sizes(), false));
  }

  at::DimVector result_sizes() const {
    return with_matrix(batch_of(query), query.size(-2), value_channels);
  }

  at::Tensor query;
  at::Tensor mask;
  double scale;
  /// Then there are as many tokens as queries.
  bool is_causal;
  int64_t tokens;
  int64_t value_channels;
  const Operand& keys;
  const Operand& values;
  at::IntArrayRef order;
};

} // namespace

at::Tensor matmul_codes(Arguments arguments) {
  const at::Tensor& left = arguments[0].toTensor();
  const at::Tensor& right = arguments[1].toTensor();
  at::Tensor product = product_of(
      left.dim() == 1 ? left.unsqueeze(0) : left,
      right.dim() == 1 ? right.unsqueeze(1) : right,
      "matmul");
  if (product.defined() && left.dim() == 1) {
    product.squeeze_(-2);
  }
  if (product.defined() && right.dim() == 1) {
    product.squeeze_(-1);
  }
  return in_dtype_of(left, product);
}

at::Tensor mm_codes(Arguments arguments) {
  return have_ranks(arguments, 2, 2) ? matmul_codes(arguments) : at::Tensor();
}

at::Tensor mv_codes(Arguments arguments) {
  return have_ranks(arguments, 2, 1) ? matmul_codes(arguments) : at::Tensor();
}

at::Tensor bmm_codes(Arguments arguments) {
  const at::Tensor& left = arguments[0].toTensor();
  return in_dtype_of(
      left, batched_product_of(left, arguments[1].toTensor(), "bmm"));
}

at::Tensor baddbmm_codes(Arguments arguments) {
  const at::Tensor& addend = arguments[0].toTensor();
  const at::Tensor& left = arguments[1].toTensor();
  const at::Tensor& right = arguments[2].toTensor();
  if (left.dim() != 3 || right.dim() != 3 || !is_cpu_floats(addend) ||
      addend.dtype() != left.dtype() ||
      !at::is_expandable_to(
          addend.sizes(), {left.size(0), left.size(1), right.size(2)})) {
    return {};
  }
  const at::Tensor product = batched_product_of(left, right, "baddbmm");
  if (!product.defined()) {
    return {};
  }
  product.mul_(arguments[4].toScalar());
  // With a beta of 0, even NaN in the addend is ignored.
  if (const at::Scalar beta = arguments[3].toScalar(); !beta.equal(0)) {
    product.add_(floats_of(addend, "baddbmm"), beta);
  }
  return in_dtype_of(left, product);
}

at::Tensor addmm_codes(Arguments arguments) {
  if (!have_ranks(arguments.slice(1), 2, 2) ||
      arguments[0].toTensor().dim() > 2) {
    return {};
  }
  at::Tensor batch = baddbmm_codes(
      {arguments[0],
       arguments[1].toTensor().unsqueeze(0),
       arguments[2].toTensor().unsqueeze(0),
       arguments[3],
       arguments[4]});
  return batch.defined() ? batch.squeeze_(0) : batch;
}

at::Tensor attend_codes(Arguments arguments) {
  constexpr const char* kName = "scaled_dot_product_attention";
  const at::Tensor& q = arguments[0].toTensor();
  const at::Tensor& k = arguments[1].toTensor();
  const at::Tensor& v = arguments[2].toTensor();
  const at::Tensor mask =
      arguments[3].isTensor() ? arguments[3].toTensor() : at::Tensor();
  const bool has_dropout = arguments[4].toDouble() != 0;
  const bool is_causal = arguments[5].toBool();
  // LibTorch 2.4 lacks this argument.
  const bool has_groups = arguments.size() > 7 && arguments[7].toBool();
  if ((!Sheet::of(k) && !Sheet::of(v)) || !are_alike({&q, &k, &v}) ||
      q.scalar_type() == at::kDouble || has_dropout ||
      q.size(-1) != k.size(-1) || k.size(-2) != v.size(-2) ||
      (is_causal && (mask.defined() || q.size(-2) > k.size(-2)))) {
    return {};
  }

  const auto repeats_of = [&](const at::Tensor& x) {
    return has_groups && q.dim() > 2 && x.dim() > 2 &&
                   q.size(-3) % x.size(-3) == 0
               ? q.size(-3) / x.size(-3)
               : 1;
  };
  std::optional<at::DimVector> batch(batch_of(q));
  for (const at::Tensor* x : {&k, &v}) {
    at::DimVector own(batch_of(*x));
    if (!own.empty()) {
      own.back() *= repeats_of(*x);
    }
    batch = batch ? broadcast(*batch, own) : batch;
  }
  if (!batch) {
    return {};
  }
  // LibTorch's causal mask starts at the first token.
  const int64_t tokens = is_causal ? q.size(-2) : k.size(-2);
  const at::DimVector scores = with_matrix(*batch, q.size(-2), tokens);
  if (mask.defined() &&
      (!mask.is_cpu() || !at::is_expandable_to(mask.sizes(), scores) ||
       (mask.scalar_type() != at::kBool && mask.scalar_type() != at::kFloat &&
        mask.dtype() != q.dtype()))) {
    return {};
  }

  std::array<Operand, 2> operands;
  for (const auto& [operand, x] :
       {std::pair(&operands[0], &k), std::pair(&operands[1], &v)}) {
    std::optional<Spans> spans = spans_of(*x, {x->dim() - 2, x->dim() - 1});
    if (!spans) {
      return {};
    }
    operand->spans = *std::move(spans);
    for (Span& span : operand->spans) {
      span.tokens = tokens;
    }
    operand->spread(batch_of(*x), *batch, repeats_of(*x));
  }
  auto& [keys, values] = operands;
  Readers readers;
  const std::optional<Offsets> order =
      group_matrices({&keys, &values}, readers);
  if (!order) {
    return {};
  }
  readers.count_fused();
  const at::Tensor query = floats_of(q, kName);
  const AttentionCall call{
      batch_of(q) == at::IntArrayRef(*batch)
          ? query
          : query.expand(with_matrix(*batch, q.size(-2), q.size(-1))),
      mask.defined() ? floats_of(mask, kName).expand(scores) : mask,
      arguments[6].toOptional<double>().value_or(1 / std::sqrt(q.size(-1))),
      is_causal,
      tokens,
      v.size(-1),
      keys,
      values,
      *order};
  const std::optional<double> key_factor = common_factor(keys, tokens);
  const std::optional<double> value_factor = common_factor(values, tokens);
  return key_factor && value_factor ? call.at_once(*key_factor, *value_factor)
                                    : call.in_two_products();
}

} // namespace attnquant::detail::packed
