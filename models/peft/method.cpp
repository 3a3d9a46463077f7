#include "models/peft/method.h"

#include <algorithm>
#include <cmath>

#include "models/outline.h"

namespace braid::peft {

void tune(Module& stage, const Method& method, const RankGroups& groups, DType matrix_type) {
  for (Parameter* parameter : stage.parameters()) {
    if (!method.trains(parameter->spec())) parameter->freeze();
  }
  method.attach(stage, groups);
  for (Parameter* parameter : stage.parameters()) {
    if (!method.base().files.places.contains(parameter->name()) && !parameter->spec().is_vector)
      parameter->set_dtype(matrix_type);
  }
}

std::vector<ParameterSpec> own_parameters(const Method& method) {
  std::vector<ParameterSpec> specs;
  inspect_model(method.base().model, [&](Module& model, const RankGroups& groups) {
    tune(model, method, groups);
    for (const Parameter* parameter : model.parameters()) {
      if (is_trainable(parameter) || !method.base().files.places.contains(parameter->name()))
        specs.push_back(parameter->spec());
    }
  });
  return specs;
}

std::vector<LogicalTensor> trainable_tensors(const Method& method) {
  std::vector<LogicalTensor> tensors;
  for (const ParameterSpec& spec : own_parameters(method)) {
    if (spec.trainable) std::ranges::move(logical_tensors(spec), std::back_inserter(tensors));
  }
  return tensors;
}

void LowRankInit::declare(const config::Section& method) {
  const std::vector<std::pair<std::string, Kind>> kinds{
      {"xavier", Kind::Xavier}, {"kaiming", Kind::Kaiming}, {"normal", Kind::Normal}, {"zero", Kind::Zero}};
  method.choice("column_init_method", down, kinds,
                "How the down matrix (LoRA's A) starts. kaiming has peft's standard deviation.");
  method.choice("row_init_method", up, kinds,
                "How the up matrix (LoRA's B) starts. With zero the model starts as the base.");
}

void LowRankInit::check() const {
  if (down == Kind::Zero && up == Kind::Zero)
    refuse("with column_init_method and row_init_method both zero, every gradient would be zero for ever");
}

float LowRankInit::deviation(Kind kind, int64_t outputs, int64_t inputs) {
  switch (kind) {
    case Kind::Xavier: return std::sqrt(2 / static_cast<float>(outputs + inputs));
    case Kind::Kaiming: return 1 / std::sqrt(3 * static_cast<float>(inputs));
    case Kind::Normal: return 0.2F;
    case Kind::Zero: break;
  }
  return 0;
}

}  // namespace braid::peft
