#include "training/answering/model_stages.h"

#include <algorithm>
#include <set>

#include "models/peft/quantized_base.h"

namespace braid {
namespace {

// The values of SharedWeights::Origin::variant. Model i's own tensors have kFirstOwn + i.
constexpr int kOfBase = 0, kQuantizedOnLoading = 1, kFirstOwn = 2;

bool quantizes_on_loading(const Model& model) { return model.quantization && !model.quantization->is_stored; }

// Whether an adapter replaces the values of this parameter of the base, or writes into them. A frozen
// parameter that expects writes is the only kind that has no kept forms.
bool is_rewritten(Parameter& parameter, const OpenModel& open) {
  parameter.hold_constant();
  if (parameter.kept_forms() == nullptr) return true;
  return open.adapter != nullptr &&
         std::ranges::any_of(parameter.spec().segments, [&](const Segment& segment) {
           return open.adapter->values().contains(segment.name);
         });
}

// The one type that holds all of a parameter's stored values, if the files have them.
std::optional<StoredType> stored_type(const Parameter& parameter, const OpenModel& open) {
  const bool may_have_new_rows = open.model.new_tokens.size() > 0 && !parameter.spec().is_linear_map;
  if (open.files == nullptr || may_have_new_rows) return std::nullopt;
  std::optional<StoredType> common;
  for (const LogicalTensor& tensor : logical_tensors(parameter.spec())) {
    const std::optional<StoredType> type = open.files->lossless_type(tensor);
    if (!type) return std::nullopt;
    common = !common || common == type ? *type : StoredType::Float32;
  }
  return common;
}

bool belongs_to_base(const Parameter& parameter, const peft::Method& method) {
  return method.base().files.places.contains(parameter.name());
}

// Every rank must group the models alike, so this asks about the whole model, and not about one rank's stage.
bool changes_base(const OpenModel& open, const Model& base) {
  if (open.adapter == nullptr) return false;
  const peft::Method& method = *open.adapter->method();
  if (open.model.shape().vocabulary_size != base.shape().vocabulary_size ||
      method.base().files.outline.has_tied_output() != outline_of(base).has_tied_output())
    return true;
  bool changes = false;
  inspect_model(open.model, [&](Module& whole, const RankGroups& groups) {
    const Parameters of_base = whole.parameters();
    method.attach(whole, groups);
    const auto is_of_base = [&](const Parameter* parameter) { return belongs_to_base(*parameter, method); };
    const bool has_cut_stacks = std::ranges::count_if(whole.parameters(), is_of_base) > std::ssize(of_base);
    changes = has_cut_stacks || std::ranges::any_of(of_base, [&](Parameter* parameter) {
                parameter->freeze();
                return is_rewritten(*parameter, open);
              });
  });
  return changes;
}

}  // namespace

int rope_forms(const Model& model) { return model.takes_long_rope(INT64_MAX) ? 2 : 1; }

ModelStages::ModelStages(const std::vector<OpenModel>& models, const RunConfig& config,
                         const RankContext& context)
    : config_(config), context_(context), forms_(rope_forms(models.front().model)), weights_(context) {
  // Models share a stage if their bases agree in the RoPE and in the format of the weights.
  std::map<std::tuple<int, std::string, bool>, std::vector<int>> alike;
  for (int index = 0; index < std::ssize(models); ++index) {
    const OpenModel& open = models[index];
    const bool may_share = models.size() > 1 && !changes_base(open, models.front().model);
    for (int form = 0; form < forms_; ++form) {
      if (may_share)
        alike[{form, open.model.context_overrides, open.model.quantization.has_value()}].push_back(
            index * forms_ + form);
      by_number_.push_back(
          build(open, index, form, open.adapter != nullptr ? open.adapter->method().get() : nullptr)
              .stage.get());
    }
  }
  for (const auto& [base, numbers] : alike) {
    if (numbers.size() > 1) share(numbers, models);
  }
  weights_.load();
  if (!config.optimizer.fsdp) return;
  for (Module* stage : std::set(by_number_.begin(), by_number_.end())) weights_.follow(*stage);
}

ModelStages::Built& ModelStages::build(const OpenModel& open, int index, int form,
                                       const peft::Method* method) {
  Built& built = built_.emplace_back(Built{open.model});
  built.model.resolve(form == 0 ? 1 : built.model.config.rotary.longrope.original_length + 1, 0);
  const DType compute_type = config_.trainer.compute_type();
  built.stage = make_stage(
      {built.model, {config_.layers_of(context_.groups.pipeline().rank())}, compute_type}, context_.groups);
  Module& stage = *built.stage;
  built.slots = peft::plain_slots(stage);
  if (method != nullptr) {
    peft::tune(stage, *method, context_.groups, compute_type);
    peft::quantize_layers(stage, method->base());
  } else if (built.model.quantization) {
    std::ranges::for_each(stage.parameters(), &Parameter::freeze);
    peft::quantize_layers(stage, peft::BaseModel("", built.model));
  }

  for (Parameter* parameter : stage.parameters()) {
    parameter->freeze();
    const ParameterSpec& spec = parameter->spec();
    const bool is_of_base = method == nullptr || belongs_to_base(*parameter, *method);
    SharedWeights::Origin origin{.source = open.weights.get(),
                                 .variant = kFirstOwn + index,
                                 .is_sharded = config_.optimizer.fsdp && is_of_base && !spec.is_vector};
    if (is_of_base && !is_rewritten(*parameter, open))
      origin.variant = quantizes_on_loading(open.model) && spec.is_linear_map ? kQuantizedOnLoading : kOfBase;
    const auto type = origin.variant == kOfBase && parameter->format() == nullptr
                          ? stored_type(*parameter, open)
                          : std::nullopt;
    if (type) origin.files = open.files.get();
    // Products and look-ups read a matrix in its stored type. A vector would be widened at each use.
    if (type && compute_type == DType::Float32 && !spec.is_vector) parameter->set_dtype(dtype_of(*type));
    weights_.add(*parameter, origin);
  }
  return built;
}

void ModelStages::share(const std::vector<int>& numbers, const std::vector<OpenModel>& models) {
  const int index = numbers.front() / forms_;
  const Built& host = build(models[index], index, numbers.front() % forms_, nullptr);
  std::map<int, const peft::PlainSlots*> guests;
  for (const int number : numbers) {
    guests[number] = &built_[number].slots;
    by_number_[number] = host.stage.get();
  }
  peft::share_stage(host.slots, guests, context_.groups);
}

}  // namespace braid
