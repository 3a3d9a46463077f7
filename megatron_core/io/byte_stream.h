// A file's bytes a block at a time, decompressed if it is gzip or zstd.
#pragma once

#include <memory>
#include <string>

#include "megatron_core/io/file.h"

namespace braid {

class ByteStream {
 public:
  // The format is told from the first bytes, not the name.
  explicit ByteStream(const std::string& path);
  ~ByteStream();

  // Empty only at the end.
  std::string next();
  // Bytes of the file itself, for progress.
  int64_t consumed() const { return consumed_; }

  class Decompressor;

 private:
  bool refill();

  File file_;
  std::string block_;
  std::string_view unread_;
  int64_t consumed_ = 0;
  std::unique_ptr<Decompressor> decompressor_;
};

}  // namespace braid
