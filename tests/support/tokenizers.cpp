#include "tests/support/tokenizers.h"

#include "megatron_core/text/tokenizer/tokenizer_json.h"

namespace braid::test {

Json byte_level_example() {
  Json vocabulary{{"aa", 256}, {"ab", 257}, {"Ġb", 258}, {"<|endoftext|>", 259}};
  for (int byte = 0; byte < 256; ++byte) vocabulary[spell_byte(static_cast<unsigned char>(byte))] = byte;
  Json file = byte_level_json(vocabulary, Json::array({"a a", "a b", "Ġ b"}), true);
  file["added_tokens"].push_back({{"id", 260}, {"content", "<|end|>"}, {"special", true}});
  return file;
}

Json byte_fallback_example() {
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 256, "content": "<s>", "special": true}, {"id": 257, "content": "</s>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": [["▁", "a"], ["▁a", "b"]],
              "vocab": {"▁": 258, "a": 259, "b": 260, "▁a": 261, "▁ab": 262}}})");
  for (int byte = 0; byte < 256; ++byte) file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  return file;
}

TokenizerPointer load_tokenizer(const Json& file) {
  const TemporaryFolder folder;
  return named_tokenizer(folder.write("tokenizer.json", file.dump()), silent_console());
}

}  // namespace braid::test
