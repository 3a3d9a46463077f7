// The one reader for text files that people write: configs, corpora and examples.
#pragma once

#include "megatron_core/io/byte_stream.h"

namespace braid {

// Gives valid UTF-8 with "\n" line ends, whether the file is compressed, has a byte-order mark, is UTF-16, or
// ends its lines with "\r\n" or "\r". Anything else is refused with its line number.
class TextReader {
 public:
  explicit TextReader(std::string path);

  // The next whole characters; empty only at the end.
  std::string next();

  const std::string& path() const { return path_; }
  int64_t consumed() const { return stream_.consumed(); }

 private:
  std::string take_utf8();
  std::string take_utf16();
  void normalize_line_ends(std::string& text);
  [[noreturn]] void reject(std::string text_before, std::string_view reason);

  std::string path_;
  ByteStream stream_;
  std::shared_ptr<void> from_utf16_;  // iconv's converter; null for UTF-8
  std::string undecoded_;
  bool after_carriage_return_ = false;
  int64_t lines_decoded_ = 0;
};

// Whether the file's first block has a zero byte, and no byte-order mark of UTF-16 to explain it.
bool starts_as_binary(const std::string& path);

std::string read_text(const std::string& path, size_t most_bytes);

}  // namespace braid
