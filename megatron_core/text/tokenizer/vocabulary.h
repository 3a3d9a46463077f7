// The part of a tokenizer that differs between kinds: ordinary text to ids, and an id back to bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid {

class Vocabulary : Pinned {
 public:
  virtual ~Vocabulary() = default;

  virtual int64_t size() const = 0;
  virtual std::string normalize(std::string_view text) const { return std::string(text); }
  // `text` is normalized, and holds no added token. `starts_text` is false if an added token
  // came before `text`.
  virtual void encode(std::string_view text, bool starts_text, std::vector<int32_t>& ids) const = 0;
  // The token that the tokenizer's files spell as `spelling`.
  virtual std::optional<int32_t> id_of(const std::string& spelling) const = 0;
  // A token's bytes, which need not be whole characters.
  virtual std::string bytes_of(int32_t id) const = 0;
};

// The bytes of a token in SentencePiece's spelling, where "▁" is a space and "<0x0A>" is the byte 0x0A.
std::string unspell_piece(std::string_view piece);
inline constexpr std::string_view kPieceSpace = "\u2581";

// Byte-level vocabularies spell each byte as a visible character. `unspell_bytes` returns nothing for a token
// with any other character.
std::string spell_byte(unsigned char byte);
std::optional<std::string> unspell_bytes(std::string_view token);

}  // namespace braid
