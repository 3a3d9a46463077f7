#include "training/evaluation/generate.h"

#include <algorithm>

#include "megatron_core/support/unicode.h"
#include "training/engine/run_ranks.h"
#include "training/evaluation/asking.h"
#include "training/saving/saved_model.h"

namespace braid {
namespace {

void check_text(const GenerateOptions& options) {
  bool is_valid = is_utf8(options.prompt.value_or("")) && is_utf8(options.system.value_or(""));
  for (const auto& [name, text] : options.fields) is_valid = is_valid && is_utf8(name) && is_utf8(text);
  if (!is_valid) refuse("the prompt is not valid UTF-8");
}

}  // namespace

void check_prompt(const std::vector<int32_t>& ids, const Model& model) {
  if (const int32_t largest = std::ranges::max(ids); largest >= model.shape().vocabulary_size) {
    refuse("the prompt has the token id {}, outside the model's vocabulary of {}", largest,
           model.shape().vocabulary_size);
  }
  if (std::ssize(ids) > model.longest_sequence())
    refuse("the prompt has {} tokens, and braid can give this model {}", ids.size(),
           model.longest_sequence());
}

void decode(RunConfig config, const WeightSource& weights, std::span<const Request> requests,
            const Decoding& decoding) {
  config.layout = {};
  config.trainer.threads.reset();
  config.trainer.exact = false;
  const PassOptions options{.dtype = config.trainer.compute_type(),
                            .training = false,
                            .keeps_packed_weights = config.trainer.keep_packed_weights};
  run_ranks(config, [&](const RankContext& context) {
    decode(config.stage_recipe(0), weights, context, options, requests, decoding);
  });
}

RunConfig generation_config(const SavedModel& model, int64_t sequence_length) {
  RunConfig config{.model = model.stored_as.model};
  config.model.resolve(sequence_length, 0);
  config.trainer.precision = Precision::Float32;
  config.trainer.matmul_precision = MatmulPrecision::Highest;
  if (model.adapter) config.method = model.adapter->method();
  return config;
}

void generate(const GenerateOptions& options, const std::function<void(std::string_view)>& emit,
              Console& console) {
  check_text(options);
  SavedModel model(options.model, options.adapter, options.families, console);
  const QuestionEncoder encoder = encoder_for(options, model);
  const EncodedQuestion question = encode_prompt(options, model, encoder);
  check_prompt(question.ids, model.stored_as.model);

  const std::vector<int32_t> stops = stop_tokens_for(model, encoder, question.is_chat);
  const Request request{question.ids, std::min<int64_t>(options.max_new_tokens, INT32_MAX), stops};
  const RunConfig config = generation_config(model, std::ssize(question.ids) + request.most_tokens);
  AnswerText answer(question, *model.tokenizer, options.keeps_special_tokens);
  const auto on_token = [&](size_t /*index*/, int32_t token) {
    answer.add(token);
    emit(answer.take(false));
  };
  const auto on_end = [&](size_t /*index*/, Decoding::End end) {
    if (end == Decoding::End::LastPosition)
      console.line(
          fmt::format("\nnote: stopped at the model's limit of {} tokens", config.model.longest_sequence()));
    emit(answer.take(true));
  };
  decode(config, *model.open_weights().source, {&request, 1},
         {.sampling = options.sampling,
          .seed = static_cast<uint64_t>(options.seed),
          .on_token = on_token,
          .on_end = on_end});
}

}  // namespace braid
