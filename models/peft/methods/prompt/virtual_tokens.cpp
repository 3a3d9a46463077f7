#include "models/peft/methods/prompt/virtual_tokens.h"

#include <algorithm>

#include "megatron_core/autograd/ops.h"
#include "parallel/layers/shared_rows.h"

namespace braid::prompt {

VirtualTokens::VirtualTokens(std::unique_ptr<Module> inner, const std::vector<Prompt>& prompts, int64_t width,
                             const RankGroups& groups)
    : Wrapper(std::move(inner)), groups_(groups) {
  for (const Prompt& prompt : prompts) {
    Child& encoder = add_child<Encoder>(prompt.name, prompt.slots.size(), width, prompt.encoder, groups);
    encoders_.emplace_back(prompt.slots, &encoder);
    if (prompt.trainable) continue;
    for (Parameter* parameter : encoder.module().parameters()) parameter->freeze();
  }
}

// Only the prompts that the micro-batch uses are computed. The layers have a backward pass even if it uses
// none that trains, because context and expert ranks with other tokens wait for this rank in theirs.
Variable VirtualTokens::forward(Pass& pass, const Variable& input) {
  const std::vector<int32_t>& ids = pass.host_batch().ids;
  require(slot_of(std::ranges::min(ids)) < encoders_.back().first.end, "a virtual token has no prompt");
  Variable embedded = inner_(pass, input);
  for (const auto& [slots, encoder] : encoders_) {
    std::vector<int32_t> rows(ids.size());
    for (size_t i = 0; i < ids.size(); ++i)
      rows[i] = slots.contains(slot_of(ids[i])) ? slot_of(ids[i]) - static_cast<int32_t>(slots.begin) : -1;
    if (std::ranges::max(rows) < 0) continue;
    embedded = ops::add(pass, embedded, take_shared_rows(pass, *encoder, rows, groups_));
  }
  if (pass.recording() && !embedded.gradient && std::ranges::any_of(parameters(), is_trainable))
    embedded.gradient = Gradient::wanted();
  return embedded;
}

}  // namespace braid::prompt
