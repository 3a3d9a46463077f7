#include "training/run_config.h"

#include <filesystem>

#include "megatron_core/config/interpolation.h"
#include "megatron_core/config/overrides.h"
#include "megatron_core/config/yaml.h"

namespace braid {

void RunConfig::declare(config::Schema& schema) {
  const config::Section root(schema);
  const config::Section model_section = root.section("model");
  output.declare(root);
  layout.declare(root);
  trainer.declare(root);
  gradients.declare(model_section);
  model.declare_architecture(model_section);
  model.declare_training(model_section);
  tokenizer.declare(model_section.section("tokenizer"));
  data.declare(model_section.section("data"));
  optimizer.declare(root);
  absent.declare(root);
}

void RunConfig::resolve(int64_t tokenizer_size) {
  absent.check();
  layout.check();
  trainer.resolve(layout.data_size(), layout.pipeline_size);
  model.resolve(trainer.sequence_length, tokenizer_size);
  model.check_layout(layout.tensor_size, layout.pipeline_size);
  optimizer.check();
}

Settings::Settings(const std::string& path, const std::vector<std::string>& overrides) : Settings() {
  config.output.name = std::filesystem::path(path).stem();
  config::Value root = config::load_yaml(path);
  for (const std::string& override_text : overrides) config::apply_override(root, override_text);
  schema.read(config::interpolate(root, schema.write()));
}

std::vector<std::string> Settings::notes() const {
  std::vector<std::string> notes = config.absent.ignored();
  const auto unused_if = [&](bool condition, const char* reason, std::initializer_list<const char*> paths) {
    for (const char* path : paths) {
      if (condition && schema.is_changed(path))
        notes.push_back(fmt::format("{} has no effect: {}", path, reason));
    }
  };
  const bool is_sgd = config.optimizer.name.rule == OptimizerConfig::Rule::Sgd;
  unused_if(config.trainer.precision == Precision::Float32 && config.trainer.o2 == true,
            "the precision is 32", {"model.megatron_amp_O2"});
  unused_if(config.layout.tensor_size == 1, "there is one tensor rank", {"model.sequence_parallel"});
  unused_if(config.gradients.prescale, "prescale_gradients divides fully",
            {"model.gradient_predivide_factor"});
  unused_if(config.model.positions != PositionKind::Rotary, "positions are learned",
            {"model.rotary_base", "model.rotary_percentage"});
  unused_if(config.model.activation.gated, "the activation is gated", {"model.openai_gelu"});
  unused_if(is_sgd, "the optimizer is SGD", {"model.optim.betas", "model.optim.eps"});
  unused_if(!is_sgd, "the optimizer is AdamW", {"model.optim.momentum"});
  unused_if(config.optimizer.learning_rate.shape == LearningRateConfig::Shape::Constant,
            "the rate is constant; set model.optim.sched.name=CosineAnnealing",
            {"model.optim.sched.min_lr", "model.optim.sched.constant_steps"});
  unused_if(config.output.explicit_folder.has_value(), "explicit_log_dir names the folder",
            {"exp_manager.exp_dir"});
  return notes;
}

}  // namespace braid
