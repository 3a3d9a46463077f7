#include "models/hf/pretrained.h"

#include "megatron_core/io/json.h"

namespace braid::hf {

Pretrained::Pretrained(const std::string& name, const Families& families, Console& console)
    : files_(name, console), stored_(read_config(files_.require("config.json"), families)) {
  if (const auto path = files_.find("generation_config.json"))
    stored_.generation_config = load_json(*path).dump();
}

const TokenizerPointer& Pretrained::tokenizer() {
  if (!tokenizer_) tokenizer_ = model_tokenizer(files_);
  return tokenizer_;
}

std::vector<int32_t> stop_tokens(const StoredModel& model, const Tokenizer& tokenizer) {
  std::vector<int32_t> tokens;
  if (const auto eos = tokenizer.parts().eos) tokens.push_back(*eos);
  reading("the model's eos_token_id", [&] {
    const Json settings = Json::parse(model.generation_config.value_or(model.original_config.value_or("{}")));
    for (const Json& id : settings.value("eos_token_id", Json())) tokens.push_back(id);  // one id, or a list
  });
  return tokens;
}

}  // namespace braid::hf
