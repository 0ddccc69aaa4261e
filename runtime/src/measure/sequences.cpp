#include "measure/sequences.h"

#include "base/error.h"

#include <algorithm>
#include <span>

namespace attnquant::detail {
namespace {

std::span<const int64_t> sequence_of(
    const at::Tensor& tokens, int64_t row, std::optional<int64_t> padding) {
  const auto* first = static_cast<const int64_t*>(tokens.const_data_ptr()) +
                      row * tokens.size(1);
  const int64_t* end = first + tokens.size(1);
  while (end != first && end[-1] == padding) {
    --end;
  }
  return {first, end};
}

} // namespace

bool holds_tokens(const at::Tensor& output) {
  return output.defined() &&
         c10::isIntegralType(output.scalar_type(), /*includeBool=*/false);
}

at::Tensor keep_tokens(const at::Tensor& output) {
  if (!holds_tokens(output)) {
    fail("`run` returned tokens once, so it must return tokens each time");
  }
  const at::Tensor rows = at::atleast_2d(output).flatten(0, -2);
  return at::empty(rows.sizes(), at::kLong).copy_(rows);
}

void add_sequences(
    const at::Tensor& reference,
    const at::Tensor& output,
    std::optional<int64_t> padding,
    OutputError& error) {
  const int64_t rows = reference.size(0);
  if (reference.numel() == 0) {
    fail("`run` returned a tensor without values");
  }
  if (rows != output.size(0)) {
    fail(
        "`run` returned {} sequences with the quantizers off and {} with them "
        "on; return one for each input",
        rows,
        output.size(0));
  }
  if (rows > 1 && reference.size(1) != output.size(1) && !padding) {
    fail(
        "`run` returned sequences of {} tokens with the quantizers off and of "
        "{} with them on. Name the token that follows a finished sequence in "
        "the option `padding`",
        reference.size(1),
        output.size(1));
  }
  auto& differences = error.first_differences;
  for (int64_t row = 0; row < rows; ++row) {
    const auto expected = sequence_of(reference, row, padding);
    const auto actual = sequence_of(output, row, padding);
    const auto [left, right] = std::ranges::mismatch(expected, actual);
    differences.emplace_back();
    if (left != expected.end() || right != actual.end()) {
      differences.back() = left - expected.begin();
    }
  }
  error.same_sequences =
      static_cast<double>(std::ranges::count_if(
          differences, [](const auto& position) { return !position; })) /
      static_cast<double>(differences.size());
}

} // namespace attnquant::detail
