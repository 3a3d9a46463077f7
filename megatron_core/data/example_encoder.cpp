#include "megatron_core/data/example_encoder.h"

#include <algorithm>

#include "megatron_core/data/micro_batch.h"

namespace braid {
namespace {

std::string field_text(const Json& record, const std::string& name) {
  const Json& field = field_of(
      record, name, "Name its fields in prompt_template, or give 'messages', or 'input_ids' and 'labels'");
  if (field.is_string()) return field;
  if (field.is_number() || field.is_boolean()) return field.dump();
  refuse("the field '{}' must be text or a number, and is a JSON {}", name, field.type_name());
}

std::vector<int32_t> id_list(const Json& record, const char* name, int64_t vocabulary_size,
                             bool may_be_unscored) {
  const Json& list = field_of(record, name, "Give both input_ids and labels");
  if (!list.is_array()) refuse("'{}' must be a list of token ids, and is a JSON {}", name, list.type_name());
  std::vector<int32_t> ids;
  for (const Json& item : list) {
    const double id = item.is_number_integer() ? item.get<double>() : -1;
    if ((id < 0 || id >= static_cast<double>(vocabulary_size)) && !(may_be_unscored && id == kUnscored)) {
      refuse("'{}' has {:.40}, which is not an id in the vocabulary of {}", name, item.dump(),
             vocabulary_size);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

bool has_target(const ScoredTokens& tokens) {
  return tokens.labels.size() > 1 && std::any_of(tokens.labels.begin() + 1, tokens.labels.end(),
                                                 [](int32_t label) { return label != kUnscored; });
}

}  // namespace

Example ExampleEncoder::encode(const JsonLine& line) const {
  const Json record = line.parse();
  const bool is_tokenized = record.contains("input_ids");
  Example example;
  ScoredTokens& tokens = example.tokens;
  reading(line.place, [&] {
    if (is_tokenized) {
      tokens = from_ids(record);
      return;
    }
    example = record.contains("messages") ? Example{chat().example(line.text)} : from_template(record);
    if (!format_.answer_only) tokens.labels = tokens.ids;
    const auto outside =
        std::ranges::find_if(tokens.ids, [&](int32_t id) { return id >= format_.vocabulary_size; });
    if (outside != tokens.ids.end())
      refuse("the tokenizer gives the id {}, outside the model's vocabulary of {}", *outside,
             format_.vocabulary_size);
  });
  if (std::ssize(tokens.ids) > format_.max_length) {
    tokens.ids.resize(format_.max_length);
    tokens.labels.resize(format_.max_length);
    example.truncated = true;
  }
  const bool as_given = is_tokenized && !example.truncated && tokens.ids.size() > 1;
  return as_given || has_target(tokens) ? example : Example{};
}

ScoredTokens ExampleEncoder::from_ids(const Json& record) const {
  ScoredTokens tokens{id_list(record, "input_ids", format_.vocabulary_size, false),
                      id_list(record, "labels", format_.vocabulary_size, true)};
  if (tokens.ids.size() != tokens.labels.size()) {
    refuse("there are {} input_ids and {} labels; give them equally long and not shifted", tokens.ids.size(),
           tokens.labels.size());
  }
  if (const Json mask = record.value("attention_mask", Json::array());
      std::count(mask.begin(), mask.end(), 0) > 0) {
    // Padding on the right cannot reach what is scored. Anywhere else it would be attended to.
    const auto padding = std::find(mask.begin(), mask.end(), 0) - mask.begin();
    if (std::any_of(tokens.labels.begin() + std::min(padding, std::ssize(tokens.labels)), tokens.labels.end(),
                    [](int32_t label) { return label != kUnscored; })) {
      refuse("attention_mask hides tokens at or before a scored label; give the example without padding");
    }
  }
  return tokens;
}

Example ExampleEncoder::from_template(const Json& record) const {
  std::vector<std::vector<int32_t>> pieces;
  int64_t length = 0;
  for (const TemplatePiece& piece : format_.pieces) {
    pieces.push_back(tokenizer_.encode_following(
        piece.text + (piece.field.empty() ? "" : field_text(record, piece.field))));
    length += std::ssize(pieces.back());
  }
  // Text that has its own BOS or EOS does not get a second.
  std::vector<int32_t> ids = format_.add_bos.has_value() ? std::vector<int32_t>() : tokenizer_.parts().prefix;
  if (format_.add_bos == true) ids = {tokenizer_.parts().bos.value_or(tokenizer_.end_of_document())};
  if (std::ranges::mismatch(ids, pieces.front()).in1 == ids.end()) ids.clear();
  if (std::vector<int32_t>& answer = pieces.back();
      format_.add_eos && (answer.empty() || answer.back() != tokenizer_.end_of_document())) {
    answer.push_back(tokenizer_.end_of_document());
    ++length;
  }

  const bool shortened = shorten_fields(pieces, std::ssize(ids) + length - format_.max_length);
  for (const std::vector<int32_t>& piece : pieces) ids.insert(ids.end(), piece.begin(), piece.end());
  std::vector<int32_t> labels = ids;
  std::fill(labels.begin(), labels.end() - std::ssize(pieces.back()), kUnscored);
  return {{std::move(ids), std::move(labels)}, shortened};
}

// Takes the excess off the truncation fields, always from the longest. If they cannot bear it and keep a
// token each, they stay whole, and the example loses its end instead.
bool ExampleEncoder::shorten_fields(std::vector<std::vector<int32_t>>& pieces, int64_t excess) const {
  std::vector<int64_t> kept(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::string& field = format_.pieces[i].field;
    const bool may_shrink = format_.truncation_fields.empty()
                                ? !field.empty() && i + 1 < pieces.size()
                                : std::ranges::count(format_.truncation_fields, field) > 0;
    kept[i] = may_shrink ? std::ssize(pieces[i]) : 0;
  }
  for (int64_t removed = 0; removed < excess; ++removed) {
    if (--*std::ranges::max_element(kept) < 1) return false;
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (kept[i] == 0) continue;
    const auto first = pieces[i].begin() + (format_.truncates_left ? 0 : kept[i]);
    pieces[i].erase(first, first + (std::ssize(pieces[i]) - kept[i]));
  }
  return excess > 0;
}

const ChatTemplate& ExampleEncoder::chat() const {
  const std::scoped_lock lock(mutex_);
  if (!chat_) chat_ = std::make_unique<ChatTemplate>(tokenizer_, format_.chat_template);
  return *chat_;
}

}  // namespace braid
