#include "megatron_core/text/tokenizer/new_tokens.h"

#include <algorithm>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

Json entry_of(const AddedToken& token) {
  return {{"content", token.text}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false},       {"normalized", false},  {"special", true}};
}

// transformers would give such a text the vocabulary's id, whatever id the files name.
bool is_in_vocabulary(const std::string& text, const Tokenizer& tokenizer, const Json& file) {
  if (!file.is_null()) return file["model"]["vocab"].contains(text);
  const std::vector<int32_t> ids = tokenizer.encode(text);
  return std::ranges::any_of(ids, [&](int32_t id) { return tokenizer.bytes_of(id) == text; });
}

}  // namespace

ExtendedTokenizer add_special_tokens(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  TokenizerParts parts = tokenizer.parts();
  if (!parts.vocabulary) refuse("{} has no tokenizer to add tokens to", parts.name);
  const bool has_json = parts.files.contains("tokenizer.json");
  Json file = has_json ? Json::parse(parts.files.at("tokenizer.json")) : Json();
  Json settings = Json::parse(parts.files.at("tokenizer_config.json"));
  std::vector<int64_t> ids;
  auto next = static_cast<int32_t>(tokenizer.vocabulary_size());
  for (const std::string& text : texts) {
    if (std::ranges::count(texts, text) > 1) refuse("the token '{}' is named twice", text);
    if (const auto known = std::ranges::find(parts.added, text, &AddedToken::text);
        known != parts.added.end()) {
      ids.push_back(known->id);
      continue;
    }
    if (trim(text).empty()) refuse("an added token is empty, or only white space");
    if (is_in_vocabulary(text, tokenizer, file))
      refuse("'{0}' is an ordinary token of the vocabulary already; choose another text, such as <|{0}|>",
             text);
    const AddedToken& token =
        parts.added.emplace_back(AddedToken{.id = next++, .text = text, .special = true});
    ids.push_back(token.id);
    if (!has_json || settings.contains("added_tokens_decoder"))
      settings["added_tokens_decoder"][std::to_string(token.id)] = entry_of(token);
    if (has_json) file["added_tokens"].emplace_back(entry_of(token))["id"] = token.id;
  }
  if (next > tokenizer.vocabulary_size()) {
    if (has_json) parts.files["tokenizer.json"] = file.dump(2) + "\n";
    parts.files["tokenizer_config.json"] = settings.dump(2) + "\n";
  }
  return {std::make_shared<Tokenizer>(std::move(parts)), ids};
}

}  // namespace braid
