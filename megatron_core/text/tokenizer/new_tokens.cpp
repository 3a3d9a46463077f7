#include "megatron_core/text/tokenizer/new_tokens.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {

ExtendedTokenizer add_special_tokens(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  TokenizerParts parts = tokenizer.parts();
  if (!parts.vocabulary) refuse("{} has no tokenizer to add tokens to", parts.name);
  std::vector<int64_t> ids;
  auto next = static_cast<int32_t>(tokenizer.vocabulary_size());
  for (const std::string& text : texts) {
    if (std::ranges::count(texts, text) > 1) refuse("the token '{}' is named twice", text);
    const auto known = std::ranges::find(parts.added, text, &AddedToken::text);
    if (known != parts.added.end() && known->is_read) {
      ids.push_back(known->id);
      continue;
    }
    if (trim(text).empty()) refuse("an added token is empty, or only white space");
    // transformers would give such a text the vocabulary's id, whatever id the files name.
    if (known != parts.added.end() || parts.vocabulary->id_of(text))
      refuse("'{0}' is an ordinary token of the vocabulary already; choose another text, such as <|{0}|>",
             text);
    ids.push_back(parts.added.emplace_back(AddedToken{.id = next++, .text = text, .special = true}).id);
  }
  return {std::make_shared<Tokenizer>(std::move(parts)), ids};
}

}  // namespace braid
