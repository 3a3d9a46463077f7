#include "megatron_core/io/text_reader.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

constexpr size_t kLongestCharacter = 4;
constexpr std::string_view kLittleEndianMark = "\xff\xfe";
constexpr std::string_view kBigEndianMark = "\xfe\xff";
constexpr std::string_view kBinary =
    "it has a zero byte, so it is a binary file, or UTF-16 with no byte-order mark";

// Whether each of eight bytes is from 1 to 127. Taking 1 from a zero byte sets its highest bit.
bool is_ascii_word(const unsigned char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return ((word | (word - 0x0101010101010101)) & 0x8080808080808080) == 0;
}

}  // namespace

TextReader::TextReader(std::string path)
    : path_(std::move(path)), stream_(path_), undecoded_(stream_.next()) {
  const auto skip = [&](std::string_view mark) {
    const bool found = undecoded_.starts_with(mark);
    if (found) undecoded_.erase(0, mark.size());
    return found;
  };
  constexpr size_t kLargestPointer = 1024;
  if (undecoded_.starts_with("version https://git-lfs.github.com/spec/") &&
      undecoded_.size() < kLargestPointer)
    refuse("{} is only a Git LFS pointer; fetch the file with git lfs pull", path_);
  if (skip("\xef\xbb\xbf")) return;
  const char* encoding = skip(kLittleEndianMark) ? "UTF-16LE" : skip(kBigEndianMark) ? "UTF-16BE" : nullptr;
  if (encoding == nullptr) return;
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    refuse("{}: this system's iconv lacks {}; save the file as UTF-8", path_, encoding);
  from_utf16_.reset(converter, iconv_close);
}

std::string TextReader::next() {
  while (true) {
    std::string text = from_utf16_ ? take_utf16() : take_utf8();
    normalize_line_ends(text);
    if (!text.empty()) return text;
    const std::string more = stream_.next();
    if (more.empty() && !undecoded_.empty()) reject("", "it ends in a broken character; save it as UTF-8");
    if (more.empty()) return {};
    undecoded_ += more;
  }
}

// If a block ends inside a character, take_utf8 and take_utf16 leave that character for the next call.
std::string TextReader::take_utf8() {
  const auto* bytes = reinterpret_cast<const unsigned char*>(undecoded_.data());
  size_t valid = 0;
  while (valid < undecoded_.size()) {
    if (undecoded_.size() - valid >= sizeof(uint64_t) && is_ascii_word(bytes + valid)) {
      valid += sizeof(uint64_t);
      continue;
    }
    if (bytes[valid] == 0) reject(undecoded_.substr(0, valid), kBinary);
    if (bytes[valid] < 0x80) {
      ++valid;
      continue;
    }
    const size_t length = first_character(std::string_view(undecoded_).substr(valid)).size;
    if (length == 0 && undecoded_.size() - valid < kLongestCharacter) break;
    if (length == 0) {
      reject(undecoded_.substr(0, valid),
             fmt::format("the byte 0x{:02x} is not UTF-8; save it as UTF-8", bytes[valid]));
    }
    valid += length;
  }
  std::string text = undecoded_.substr(0, valid);
  undecoded_.erase(0, valid);
  return text;
}

std::string TextReader::take_utf16() {
  std::string text(undecoded_.size() / 2 * 3, '\0');  // two bytes become three at most
  char* in = undecoded_.data();
  char* out = text.data();
  size_t in_left = undecoded_.size();
  size_t out_left = text.size();
  const bool is_invalid =
      iconv(from_utf16_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ;
  text.resize(text.size() - out_left);
  undecoded_.erase(0, undecoded_.size() - in_left);
  if (const size_t zero = text.find('\0'); is_invalid || zero != std::string::npos)
    reject(text.substr(0, zero), "it is not valid UTF-16; save it as UTF-8");
  return text;
}

void TextReader::normalize_line_ends(std::string& text) {
  if (after_carriage_return_ || text.find('\r') != std::string::npos) {
    size_t kept = 0;
    for (const char letter : text) {
      if (letter != '\n' || !after_carriage_return_) text[kept++] = letter == '\r' ? '\n' : letter;
      after_carriage_return_ = letter == '\r';
    }
    text.resize(kept);
  }
  lines_decoded_ += std::ranges::count(text, '\n');
}

void TextReader::reject(std::string text_before, std::string_view reason) {
  normalize_line_ends(text_before);
  refuse("{}:{}: this is not text that braid can read: {}", path_, lines_decoded_ + 1, reason);
}

bool starts_as_binary(const std::string& path) {
  const std::string start = ByteStream(path).next();
  return start.find('\0') != std::string::npos && !start.starts_with(kLittleEndianMark) &&
         !start.starts_with(kBigEndianMark);
}

std::string read_text(const std::string& path, size_t most_bytes) {
  TextReader reader(path);
  std::string text;
  for (std::string more = reader.next(); !more.empty(); more = reader.next()) {
    text += more;
    if (text.size() > most_bytes)
      refuse("{} is larger than the {} MB that such a file may be", path, most_bytes >> 20);
  }
  return text;
}

}  // namespace braid
