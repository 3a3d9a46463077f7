// LoRA on the token embedding.
#include <algorithm>
#include <numeric>

#include "models/peft/methods/lora.h"
#include "parallel/layers/embedding.h"

namespace braid::peft {
namespace {

// As in peft, A starts at zero, B is standard normal, and there is no dropout.
class LoraEmbedding final : public Wrapper {
 public:
  LoraEmbedding(std::unique_ptr<Module> inner, const EmbeddingTarget& target, float scale, float table_scale,
                const RankGroups& groups)
      : Wrapper(std::move(inner)),
        a_(add_module<VocabParallelEmbedding>(TableShape{.name = target.a().name,
                                                         .rows = target.table.rows,
                                                         .width = target.rank,
                                                         .may_be_sparse = false},
                                              groups)),
        b_(add_module<ReplicatedLinear>(
            LinearShape{.outputs = {{config::parent_of(target.b().name), target.table.columns}},
                        .inputs = target.rank,
                        .deviation = 1},
            groups)),
        scale_(scale),
        table_scale_(table_scale) {}

  Variable forward(Pass& pass, const Variable& input) override {
    const Variable embedded = inner_(pass, input);
    const Variable term = b_.forward(pass, a_.forward(pass, input));
    return ops::add(pass, embedded,
                    ops::scale(pass, term, scale_ * rounded_to(pass.options().dtype, table_scale_)));
  }

 private:
  VocabParallelEmbedding& a_;
  ReplicatedLinear& b_;
  float scale_, table_scale_;
};

}  // namespace

EmbeddingTarget EmbeddingTarget::of(const BaseModel& base, int64_t rank, double alpha, bool decomposed) {
  if (decomposed) refuse("DoRA does not reach the embedding, {}; use LoRA", base.embedding_module());
  const ModelOutline& outline = base.files.outline;
  return {*std::ranges::find(outline.tensors, outline.token_embedding, &LogicalTensor::name), rank, alpha};
}

void EmbeddingTarget::attach(Module& stage, float scale, const RankGroups& groups) const {
  if (!stage.pre_process()) return;
  const auto [slot, embedding] = stage.slots_of<VocabParallelEmbedding>().at(0);
  slot->wrap<LoraEmbedding>(*this, scale, embedding->scale(), groups);
}

void EmbeddingTarget::merge(const HostTensors& own, float scale, const Piece& rows,
                            std::span<float> values) const {
  if (rows.name != table.name) return;
  const std::span<const float> of_tokens = own.values(a().name), of_features = own.values(b().name);
  auto value = values.begin();
  for (int64_t token = rows.rows.begin; token < rows.rows.end; ++token) {
    const std::span<const float> thin = of_tokens.subspan(token * rank, rank);
    for (int64_t feature = 0; feature < table.columns; ++feature)
      *value++ += scale * std::inner_product(thin.begin(), thin.end(), &of_features[feature * rank], 0.F);
  }
}

}  // namespace braid::peft
