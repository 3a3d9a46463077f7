// Decoding, encoding, classifying and normalizing the characters of UTF-8 text.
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
// Python's str.isprintable: not a control, separator or unassigned character, though a space counts.
bool is_printable(char32_t code);
char32_t to_upper(char32_t code);
char32_t to_lower(char32_t code);

// `form` is NFC, NFD, NFKC or NFKD.
std::string normalize_unicode(std::string_view text, std::string_view form);

// Takes the whole characters off the front of `bytes`, with U+FFFD in place of each broken character. An
// unfinished last character stays in `bytes`, unless `at_end` is set.
std::string take_characters(std::string& bytes, bool at_end);

}  // namespace braid
