#include "distopt/learning_rate.h"

#include <cmath>
#include <numbers>

namespace braid {

void LearningRateConfig::declare(const config::Section& optim) {
  optim.key("lr", peak, "The learning rate, or its peak.").at_least(0);
  const config::Section sched = optim.section("sched");
  sched.choice("name", shape,
               {{"constant", Shape::Constant}, {"CosineAnnealing", Shape::Cosine}, {"cosine", Shape::Cosine}},
               "What the learning rate does after the warm-up.");
  sched.key("warmup_steps", warmup_steps, "Steps of linear warm-up.").at_least(0);
  sched.key("warmup_ratio", warmup_ratio, "The warm-up as a fraction of all steps.").at_least(0).below(1);
  sched.key("constant_steps", constant_steps, "Steps at min_lr after the cosine decay.")
      .unused_if([this] { return shape == Shape::Constant; },
                 "the rate is constant; set model.optim.sched.name=CosineAnnealing")
      .at_least(0);
  sched.key("min_lr", minimum, "The learning rate at the end of the cosine decay.")
      .unused_if([this] { return shape == Shape::Constant; },
                 "the rate is constant; set model.optim.sched.name=CosineAnnealing")
      .at_least(0);
}

void LearningRateConfig::check() const {
  if (warmup_steps > 0 && warmup_ratio > 0) {
    config::conflict({"model.optim.sched.warmup_steps", "model.optim.sched.warmup_ratio"},
                     "the warm-up is given twice; keep the steps or the ratio");
  }
  if (shape == Shape::Cosine && minimum > peak) {
    config::conflict({"model.optim.lr", "model.optim.sched.min_lr"},
                     "the rate would rise from {} to {}; min_lr must not exceed lr", peak, minimum);
  }
}

int64_t LearningRateConfig::warmup_length(int64_t total_steps) const {
  return warmup_steps + static_cast<int64_t>(warmup_ratio * static_cast<double>(total_steps));
}

double LearningRateConfig::at(int64_t updates_done, int64_t total_steps) const {
  const auto ratio = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const int64_t warmup = warmup_length(total_steps);
  if (warmup > 0 && updates_done <= warmup) {
    const bool from_zero = shape == Shape::Cosine && constant_steps > 0;
    return peak * (from_zero ? ratio(updates_done, warmup) : ratio(updates_done + 1, warmup + 1));
  }
  if (shape == Shape::Constant) return peak;
  const int64_t decay = decay_length(total_steps);
  if (updates_done - warmup >= decay) return minimum;
  return minimum +
         (peak - minimum) * (1 + std::cos(std::numbers::pi * ratio(updates_done - warmup, decay))) / 2;
}

}  // namespace braid
