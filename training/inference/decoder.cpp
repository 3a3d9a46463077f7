#include "training/inference/decoder.h"

#include <algorithm>

#include "megatron_core/module/fixed_weights.h"
#include "models/outline.h"
#include "training/engine.h"
#include "training/setup/run_ranks.h"

namespace braid {

void with_generator(RunConfig config, const WeightSource& weights,
                    const std::function<void(const Generator&)>& body) {
  if (std::ranges::count_if(outline_of(config.model).linear_maps, &LinearMap::is_output_layer) != 1)
    refuse("generation needs a model with one OutputLoss");
  config.layout = {};
  config.trainer.threads.reset();
  config.trainer.exact = false;
  run_ranks(config, [&](const RankContext& context) {
    const auto model = make_model(config, context.groups);
    const FixedWeights storage(model->parameters(), weights, context.device);
    body({*model, context.device, config.trainer.compute_type()});
  });
}

std::vector<float> Decoder::logits() {
  Sample sample = Sample::of(fresh_, std::vector(fresh_.size(), kUnscored));
  sample.labels.back() = 0;
  for (int32_t& position : sample.positions) position += static_cast<int32_t>(seen_);
  seen_ = length();
  fresh_.clear();
  const MicroBatch batch = make_micro_batch({&sample, 1}, 0, 1);
  Pass pass(generator_.device, batch, {.dtype = generator_.type, .training = false, .cache = &cache_});
  return generator_.device.download(generator_.model.forward(pass, {}).value);
}

}  // namespace braid
