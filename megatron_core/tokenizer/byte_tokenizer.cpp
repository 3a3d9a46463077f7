#include "megatron_core/tokenizer/byte_tokenizer.h"

#include "megatron_core/io/json.h"

namespace braid {
namespace {

// Byte-level vocabularies spell each byte as a visible character: itself if it is one in Latin-1, and
// otherwise the next unused character from U+0100.
Json byte_vocabulary() {
  Json vocabulary;
  int next_unused = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = visible ? byte : next_unused++;
    vocabulary[code < 0x80 ? std::string(1, static_cast<char>(code))
                           : std::string{static_cast<char>(0xc0 | code >> 6),
                                         static_cast<char>(0x80 | (code & 0x3f))}] = byte;
  }
  return vocabulary;
}

}  // namespace

void ByteTokenizer::encode(std::string_view text, std::vector<int32_t>& ids) const {
  for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
}

// A byte-level BPE with no merges.
void ByteTokenizer::save(const std::string& folder) const {
  const std::string end = "<|endoftext|>";
  const Json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  const Json end_token{{"id", end_of_document()}, {"content", end},  {"special", true}, {"normalized", false},
                       {"single_word", false},    {"lstrip", false}, {"rstrip", false}};
  save_json(folder + "/tokenizer.json",
            {{"version", "1.0"},
             {"added_tokens", Json::array({end_token})},
             {"pre_tokenizer", byte_level},
             {"decoder", byte_level},
             {"model", {{"type", "BPE"}, {"vocab", byte_vocabulary()}, {"merges", Json::array()}}}});
  save_json(folder + "/tokenizer_config.json",
            {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"bos_token", end}, {"eos_token", end}});
}

}  // namespace braid
