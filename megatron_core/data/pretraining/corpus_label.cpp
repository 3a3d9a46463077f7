#include "megatron_core/data/pretraining/corpus_label.h"

#include "megatron_core/io/file.h"
#include "megatron_core/io/json.h"

namespace braid {
namespace {

// Labels store this hash, so the way in which it is computed must never change.
std::string hash_of_vocabulary(const Tokenizer& tokenizer, int64_t size) {
  constexpr std::string_view kText =
      "The quick brown fox didn't jump over 1234567 LAZY dogs.\nUnbelievably, it's internationalization!";
  Hash hash = Hash{}.then(bytes_of<int32_t>(tokenizer.encode(kText)));
  for (int32_t id = 0; id < size; ++id) hash = hash.then(tokenizer.bytes_of(id));
  return as_hex(hash.bits);
}

}  // namespace

TokenizerMark TokenizerMark::of(const Tokenizer& tokenizer) {
  const int64_t size = tokenizer.vocabulary_size();
  return {tokenizer.parts().name, size, hash_of_vocabulary(tokenizer, size)};
}

bool TokenizerMark::fits(const Tokenizer& tokenizer) const {
  return vocabulary_size <= tokenizer.vocabulary_size() &&
         hash == hash_of_vocabulary(tokenizer, vocabulary_size);
}

std::optional<CorpusLabel> CorpusLabel::read(const std::string& prefix) {
  const std::string path = path_of(prefix);
  if (!path_exists(path)) return std::nullopt;
  const Json json = load_json(path);
  CorpusLabel label;
  reading(path, [&] {
    label = {.survey = parse_survey(json.at("tokens")), .append_eod = json.at("append_eod")};
    if (const auto mark = json.find("tokenizer"); mark != json.end())
      label.tokenizer = TokenizerMark{mark->at("name"), mark->at("vocabulary_size"), mark->at("hash")};
    if (const auto digits = get_optional<std::string>(json, "stamp")) label.stamp = from_hex(*digits);
  });
  return label;
}

std::string CorpusLabel::text() const {
  Json json{{"tokens", survey_as_json(survey)}, {"append_eod", append_eod}};
  if (tokenizer) {
    json["tokenizer"] = {{"name", tokenizer->name},
                         {"vocabulary_size", tokenizer->vocabulary_size},
                         {"hash", tokenizer->hash}};
  }
  if (stamp) json["stamp"] = as_hex(*stamp);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace braid
