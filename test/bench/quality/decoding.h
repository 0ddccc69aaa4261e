// Runs a model so that no result depends on a later token.
#pragma once

#include <attnquant/recipe.h>

#include <vector>

#include "quality/subject.h"

namespace quality {

/// From the quickest to the most careful. Each gives a decoder's results
/// wherever the one before it does.
enum class Schedule {
  kOnePass,
  /// Through the KV cache, with all windows as one batch.
  kTokenByToken,
  /// For a scale or bias that would tie the windows of a batch together.
  kTokenByTokenAlone,
};

/// The quickest schedule that is sure to suit a quantizer of tensors
/// [batch, head, token, channel].
Schedule schedule_for(const attnquant::Setting& setting);

/// The hidden states [window, token, channel] of equally long `windows`, from
/// token `prompt` on. Those before it fill the cache as a prompt does.
at::Tensor hidden_states(
    const Subject& subject,
    const std::vector<at::Tensor>& windows,
    Schedule schedule,
    int64_t prompt = 0);

} // namespace quality
