// UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace braid {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // in bytes; 0 if the text does not begin with a valid character
};

Character first_character(std::string_view text);
// The character that ends the text.
Character last_character(std::string_view text);
std::string to_utf8(char32_t code);
bool is_utf8(std::string_view text);

inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }
// Unicode's White_Space property.
bool is_white_space(char32_t code);
// A letter, digit, mark, connector or joiner, as a regular expression's \w.
bool is_word_character(char32_t code);

// `form` is NFC, NFD, NFKC or NFKD.
std::string normalize_unicode(std::string_view text, std::string_view form);

// Takes the whole characters off the front of `bytes`, with U+FFFD for each broken one. A character that may
// yet be completed stays, unless `at_end`.
std::string take_characters(std::string& bytes, bool at_end);

}  // namespace braid
