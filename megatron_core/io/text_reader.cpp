#include "megatron_core/io/text_reader.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

constexpr size_t kLongestCharacter = 4;
constexpr std::string_view kLittleEndianMark = "\xff\xfe";
constexpr std::string_view kBigEndianMark = "\xfe\xff";
constexpr std::string_view kBinary =
    "it has a zero byte, so it is a binary file, or UTF-16 with no byte-order mark";

}  // namespace

TextReader::TextReader(std::string path)
    : path_(std::move(path)), stream_(path_), undecoded_(stream_.next()) {
  const auto skip = [&](std::string_view mark) {
    const bool found = undecoded_.starts_with(mark);
    if (found) undecoded_.erase(0, mark.size());
    return found;
  };
  if (skip("\xef\xbb\xbf")) return;
  if (skip(kLittleEndianMark)) {
    encoding_ = Encoding::Utf16Little;
  } else if (skip(kBigEndianMark)) {
    encoding_ = Encoding::Utf16Big;
  }
}

std::string TextReader::next() {
  while (true) {
    std::string text = encoding_ == Encoding::Utf8 ? take_utf8() : take_utf16();
    normalize_line_ends(text);
    if (!text.empty()) return text;
    const std::string more = stream_.next();
    if (more.empty() && !undecoded_.empty()) reject("", "it ends in a broken character; save it as UTF-8");
    if (more.empty()) return {};
    undecoded_ += more;
  }
}

// Leaves a character that the block cuts through for the next call.
std::string TextReader::take_utf8() {
  const auto* bytes = reinterpret_cast<const unsigned char*>(undecoded_.data());
  size_t valid = 0;
  while (valid < undecoded_.size()) {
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
  const size_t high = encoding_ == Encoding::Utf16Big ? 0 : 1;
  const auto unit = [&](size_t at) {
    return static_cast<unsigned char>(undecoded_[at + high]) << 8 |
           static_cast<unsigned char>(undecoded_[at + 1 - high]);
  };
  std::string text;
  size_t used = 0;
  while (used + 2 <= undecoded_.size()) {
    int code = unit(used);
    const bool is_pair = (code & 0xfc00) == 0xd800;
    if (is_pair && used + 4 > undecoded_.size()) break;
    if (is_pair && (unit(used + 2) & 0xfc00) == 0xdc00)
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(used + 2) & 0x3ff));
    if (code == 0 || (code & ~0x7ff) == 0xd800) reject(text, "it is not valid UTF-16; save it as UTF-8");
    text += to_utf8(code);
    used += is_pair ? 4 : 2;
  }
  undecoded_.erase(0, used);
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
