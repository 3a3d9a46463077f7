#include "models/hf/pretrained.h"

#include <algorithm>

#include "megatron_core/io/json.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid::hf {

Pretrained::Pretrained(const std::string& name, const Families& families, Console& console)
    : files_(name, console), stored_(read_config(files_.require("config.json"), families)) {
  if (const auto path = files_.find("generation_config.json"))
    stored_.generation_config = load_json(*path).dump();
  if (const auto path = files_.find(kExampleFormatFile)) stored_.example_format = load_json(*path).dump();
}

std::string Pretrained::exact_name() const {
  const std::string& name = files_.name();
  return files_.commit().empty() ? name : name.substr(0, name.find('@')) + "@" + files_.commit();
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

void add_stop_tokens(StoredModel& model, const Tokenizer& tokenizer) {
  std::vector<int32_t> wanted = stop_tokens(model, tokenizer);
  try {
    std::ranges::copy(ChatTemplate(tokenizer, model.chat_template).stop_tokens(), std::back_inserter(wanted));
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
    // A model without a usable chat template has no end-of-turn tokens to add.
  }
  const Json original = Json::parse(model.original_config.value_or("{}"));
  const auto id = [](std::optional<int32_t> token) { return token ? Json(*token) : Json(); };
  Json settings = model.generation_config
                      ? Json::parse(*model.generation_config)
                      : Json{{"bos_token_id", original.value("bos_token_id", id(tokenizer.parts().bos))},
                             {"eos_token_id", original.value("eos_token_id", id(tokenizer.parts().eos))}};
  const Json given = settings.value("eos_token_id", Json());
  std::vector<int32_t> tokens(given.begin(), given.end());  // one id, or a list
  append_new(tokens, wanted);
  if (tokens.size() == given.size()) return;
  settings["eos_token_id"] = tokens;
  model.generation_config = settings.dump();
}

}  // namespace braid::hf
