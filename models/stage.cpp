#include "models/stage.h"

#include "megatron_core/module/recompute.h"

namespace braid {

Stage::Stage(std::unique_ptr<Architecture> architecture, const StageLayers& layers, const RankGroups& groups)
    : architecture_(std::move(architecture)), groups_(groups), chunks_(layers.chunks.size()) {
  if (pre_process()) append(0, architecture_->embeddings());
  Parameters tied = parameters();
  std::erase_if(tied, [](const Parameter* parameter) { return parameter->spec().tie_group.empty(); });
  require(tied.size() <= 1, "the embeddings have {} tied parameters, and may have one", tied.size());

  const auto chunks = static_cast<int>(chunks_.size());
  for (int chunk = 0; chunk < chunks; ++chunk) {
    for (int64_t index = layers.chunks[chunk].begin; index < layers.chunks[chunk].end; ++index) {
      std::unique_ptr<Module> layer = architecture_->layer(index);
      if (layers.recompute) layer = std::make_unique<Recompute>(std::move(layer));
      append(chunk, std::move(layer));
    }
  }
  if (post_process()) append(chunks - 1, architecture_->head(tied.empty() ? nullptr : tied.front()), tied);
}

void Stage::append(int chunk, std::unique_ptr<Module> module, Parameters borrowed) {
  std::vector<Unit*>& units = chunks_[chunk];
  Unit* previous = units.empty() ? nullptr : units.back();
  units.push_back(&add_module<Unit>(std::move(module), chunk, previous, std::move(borrowed)));
}

Variable Stage::forward(Pass& pass, const Variable& input) {
  Variable hidden = input;
  for (Unit* unit : chunks_.at(pass.options().chunk)) hidden = unit->forward(pass, hidden);
  return hidden;
}

}  // namespace braid
