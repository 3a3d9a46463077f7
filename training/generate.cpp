#include "training/generate.h"

#include <algorithm>

#include "megatron_core/autograd/key_value_cache.h"
#include "megatron_core/chat/chat_template.h"
#include "megatron_core/support/unicode.h"
#include "models/hf/pretrained.h"
#include "training/engine.h"
#include "training/launch.h"

namespace braid {
namespace {

struct Prompt {
  std::vector<int32_t> ids;
  std::vector<int32_t> stop_tokens;
};

Prompt encode_prompt(const GenerateOptions& options, const hf::Pretrained& base) {
  if (!is_utf8(options.prompt + options.system.value_or(""))) refuse("the prompt is not valid UTF-8");
  const Tokenizer& tokenizer = *base.tokenizer();
  Prompt prompt{.stop_tokens = base.stop_tokens()};
  if (options.chat) {
    const ChatTemplate chat(tokenizer);
    prompt.ids = chat.prompt(options.prompt, options.system);
    prompt.stop_tokens.push_back(chat.stop_token());
  } else {
    prompt.ids = tokenizer.encode(options.prompt);
    tokenizer.add_prefix(prompt.ids);
  }
  if (prompt.ids.empty()) prompt.ids = {tokenizer.parts().bos.value_or(tokenizer.end_of_document())};
  if (const int32_t largest = std::ranges::max(prompt.ids); largest >= base.model().config.vocabulary_size) {
    refuse("the prompt has the token id {}, outside the model's vocabulary of {}", largest,
           base.model().config.vocabulary_size);
  }
  return prompt;
}

// The logits for the token after `ids`, which continue the `seen` tokens that the cache holds.
std::vector<float> next_logits(Module& model, Device& device, KeyValueCache& cache,
                               const std::vector<int32_t>& ids, int64_t seen) {
  Sample sample = Sample::of(ids, std::vector(ids.size(), kUnscored));
  sample.labels.back() = 0;
  for (int32_t& position : sample.positions) position += static_cast<int32_t>(seen);
  const MicroBatch batch = make_micro_batch({&sample, 1}, 0, 1);
  Pass pass(device, batch, {.training = false, .cache = &cache});
  return device.download(model.forward(pass, {}).value);
}

}  // namespace

void generate(const GenerateOptions& options, const std::function<void(std::string_view)>& emit,
              Console& console) {
  hf::Pretrained base(options.model, console);
  const Tokenizer& tokenizer = *base.tokenizer();
  const Prompt prompt = encode_prompt(options, base);
  const int64_t longest =
      std::min(base.model().config.longest_sequence(), base.model().sliding_window.value_or(INT64_MAX));
  if (std::ssize(prompt.ids) > longest)
    refuse("the prompt has {} tokens, and braid can give this model {}", prompt.ids.size(), longest);
  const auto weights = base.open_weights();

  RunConfig config{.model = base.model().config};
  config.trainer.precision = Precision::Float32;
  launch(config, [&](const RankContext& context) {
    Engine engine(config, frozen(make_model(config, context.groups)), context);
    engine.optimizer().load(*weights);
    KeyValueCache cache;
    std::vector<int32_t> fresh = prompt.ids;
    int64_t seen = 0;
    std::string bytes;
    for (int64_t count = 0; count < options.max_new_tokens; ++count) {
      if (seen == longest) {
        console.line(fmt::format("\nnote: stopped at the model's limit of {} tokens", longest));
        break;
      }
      const RandomKey key = RandomKey{static_cast<uint64_t>(options.seed)}.derive(count);
      const int32_t token = sample_token(next_logits(engine.model(), context.device, cache, fresh, seen),
                                         options.sampling, key);
      if (std::ranges::count(prompt.stop_tokens, token) > 0) break;
      if (!tokenizer.is_special(token)) bytes += tokenizer.bytes_of(token);
      if (count == 0 && options.chat && tokenizer.supplies_space() && bytes.starts_with(' '))
        bytes.erase(0, 1);
      emit(take_characters(bytes, false));
      seen += std::ssize(fresh);
      fresh = {token};
    }
    emit(take_characters(bytes, true));
  });
}

}  // namespace braid
