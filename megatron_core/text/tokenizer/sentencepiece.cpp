#include "megatron_core/text/tokenizer/sentencepiece.h"

#include <sentencepiece_processor.h>

#include "megatron_core/support/error.h"

namespace braid {
namespace {

class PieceVocabulary final : public Vocabulary {
 public:
  explicit PieceVocabulary(const std::string& model_bytes) {
    if (!processor.LoadFromSerializedProto(model_bytes).ok()) refuse("this is not a SentencePiece model");
  }

  int64_t size() const override { return processor.GetPieceSize(); }
  std::string bytes_of(int32_t id) const override { return unspell_piece(processor.IdToPiece(id)); }

  void encode(std::string_view text, bool /*starts_text*/, std::vector<int32_t>& ids) const override {
    std::vector<int> found;
    if (const auto status = processor.Encode(text, &found); !status.ok())
      refuse("the SentencePiece model cannot encode this text: {}", status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  }

  sentencepiece::SentencePieceProcessor processor;
};

}  // namespace

void read_sentencepiece(const std::string& model_bytes, bool finds_controls, TokenizerParts& parts) {
  auto vocabulary = std::make_unique<PieceVocabulary>(model_bytes);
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
