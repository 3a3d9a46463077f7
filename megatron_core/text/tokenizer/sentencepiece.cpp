#include "megatron_core/text/tokenizer/sentencepiece.h"

#include <sentencepiece_processor.h>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/tokenizer/piece_model.h"

namespace braid {
namespace {

class PieceVocabulary final : public Vocabulary {
 public:
  PieceVocabulary(const std::string& model_bytes, bool wants_legacy) {
    load(model_bytes);
    is_legacy = !PieceModel(model_bytes).adds_space || wants_legacy;
    // A message that is appended to a protocol buffer overrides its fields. This one turns off the
    // normalizer's add_dummy_prefix and remove_extra_whitespaces.
    if (!is_legacy) load(model_bytes + std::string("\x1a\x04\x18\x00\x20\x00", 6));
  }

  int64_t size() const override { return processor.GetPieceSize(); }
  std::optional<int32_t> id_of(const std::string& spelling) const override {
    const int id = processor.PieceToId(spelling);
    return processor.IdToPiece(id) == spelling ? std::optional(id) : std::nullopt;
  }
  std::string bytes_of(int32_t id) const override { return unspell_piece(processor.IdToPiece(id)); }

  void encode(std::string_view text, bool starts_text, std::vector<int32_t>& ids) const override {
    const bool needs_space = !is_legacy && starts_text && !starts_with_space(text);
    const std::vector<int> found = needs_space ? ids_of(" " + std::string(text)) : ids_of(text);
    ids.insert(ids.end(), found.begin(), found.end());
  }

  sentencepiece::SentencePieceProcessor processor;
  bool is_legacy = true;

 private:
  void load(const std::string& model_bytes) {
    if (!processor.LoadFromSerializedProto(model_bytes).ok()) refuse("this is not a SentencePiece model");
  }

  std::vector<int> ids_of(std::string_view text) const {
    std::vector<int> found;
    if (const auto status = processor.Encode(text, &found); !status.ok())
      refuse("the SentencePiece model cannot encode this text: {}", status.ToString());
    return found;
  }

  // The normalizer turns other characters into spaces too.
  bool starts_with_space(std::string_view text) const {
    const std::vector<int> first = ids_of(text.substr(0, first_character(text).size));
    return first.empty() || bytes_of(first.front()).starts_with(' ');
  }
};

}  // namespace

void read_sentencepiece(const std::string& model_bytes, bool finds_controls, TokenizerParts& parts) {
  auto vocabulary = std::make_unique<PieceVocabulary>(model_bytes, parts.is_legacy);
  parts.is_legacy = vocabulary->is_legacy;
  parts.splits_special_tokens = !finds_controls;
  const sentencepiece::SentencePieceProcessor& processor = vocabulary->processor;
  if (processor.bos_id() >= 0) parts.bos = processor.bos_id();
  if (processor.eos_id() >= 0) parts.eos = processor.eos_id();
  for (int id = 0; finds_controls && id < processor.GetPieceSize(); ++id) {
    if (processor.IsControl(id) || processor.IsUnknown(id)) {
      parts.added.push_back({.id = id, .text = std::string(processor.IdToPiece(id)), .special = true});
    }
  }
  parts.vocabulary = std::move(vocabulary);
}

}  // namespace braid
