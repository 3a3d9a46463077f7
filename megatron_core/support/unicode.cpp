#include "megatron_core/support/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "megatron_core/support/error.h"

namespace braid {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

// The size of the character that the text begins, or 1 if none begins with its first two bytes. Python and
// Rust mark broken characters by the same rule.
size_t announced_size(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 1;
  if (text.size() > 1) {
    const auto second = static_cast<unsigned char>(text[1]);
    if ((lead == 0xe0 && second < 0xa0) || (lead == 0xed && second > 0x9f) ||
        (lead == 0xf0 && second < 0x90) || (lead == 0xf4 && second > 0x8f))
      return 1;
  }
  return std::countl_one(lead);
}

}  // namespace

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  return size > 0 ? Character{static_cast<char32_t>(code), static_cast<size_t>(size)} : Character{};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - (text.empty() ? 0 : 1);
  while (start > 0 && continues_character(text[start])) --start;
  return first_character(text.substr(start));
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> encoded{};
  return {encoded.begin(),
          encoded.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), encoded.data())};
}

bool is_utf8(std::string_view text) {
  while (const size_t size = first_character(text).size) text.remove_prefix(size);
  return text.empty();
}

bool is_white_space(char32_t code) {
  const auto category = category_of(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t code) {
  const auto category = category_of(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d;
}

bool is_printable(char32_t code) {
  const auto category = category_of(code);
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

char32_t to_upper(char32_t code) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code)); }
char32_t to_lower(char32_t code) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code)); }

std::string normalize_unicode(std::string_view text, std::string_view form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  const int options = UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enumeration is a set of flags
  const auto flags = static_cast<utf8proc_option_t>(options);
  const auto size = utf8proc_map(bytes_of(text), std::ssize(text), &mapped, flags);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) refuse("cannot normalize text: {}", utf8proc_errmsg(size));
  return {mapped, mapped + size};
}

std::string take_characters(std::string& bytes, bool at_end) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    size_t size = first_character(rest).size;
    if (size > 0) {
      text += rest.substr(0, size);
    } else {
      const size_t announced = announced_size(rest);
      for (size = 1; size < std::min(announced, rest.size()) && continues_character(rest[size]);) ++size;
      if (size == rest.size() && size < announced && !at_end) break;
      text += "\uFFFD";
    }
    rest.remove_prefix(size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace braid
