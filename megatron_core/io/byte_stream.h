// A file's bytes a block at a time, decompressed if the file is gzip or zstd.
#pragma once

#include <memory>
#include <string>

#include "megatron_core/io/file.h"

namespace braid {

class ByteStream {
 public:
  // The format is detected from the file's first bytes, not from its name.
  explicit ByteStream(const std::string& path);
  ~ByteStream();

  // The next block of bytes; empty only at the end of the file.
  std::string next();
  // How many bytes have been read from the file, before decompression. For reporting progress.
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
