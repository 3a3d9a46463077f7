#include "megatron_core/io/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <utility>

#include "megatron_core/support/error.h"

namespace braid {

class ByteStream::Decompressor : Pinned {
 public:
  struct Result {
    size_t written = 0;
    const char* error = nullptr;
  };

  virtual ~Decompressor() = default;
  // Decompresses into `out`, and removes the consumed bytes from the front of `in`.
  virtual Result run(std::string_view& in, std::span<char> out) = 0;

  bool at_frame_end = false;
};

namespace {

constexpr size_t kBlockSize = 256 << 10;

class Gzip final : public ByteStream::Decompressor {
 public:
  Gzip() {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  Result run(std::string_view& in, std::span<char> out) override {
    if (at_frame_end) inflateReset(&stream_);  // files may be concatenated
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    in.remove_prefix(in.size() - stream_.avail_in);
    at_frame_end = status == Z_STREAM_END;
    const bool failed = status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR;
    return {out.size() - stream_.avail_out, failed ? zError(status) : nullptr};
  }

 private:
  z_stream stream_{};
};

class Zstd final : public ByteStream::Decompressor {
 public:
  Zstd() : stream_(ZSTD_createDStream()) {
    if (stream_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(stream_, ZSTD_d_windowLogMax, 31);  // corpora are often packed with --long=31
  }
  ~Zstd() override { ZSTD_freeDStream(stream_); }

  Result run(std::string_view& in, std::span<char> out) override {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t status = ZSTD_decompressStream(stream_, &output, &input);
    in.remove_prefix(input.pos);
    at_frame_end = status == 0;
    return {output.pos, ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr};
  }

 private:
  ZSTD_DStream* stream_;
};

}  // namespace

ByteStream::ByteStream(const std::string& path) : file_(path, File::Mode::Read) {
  refill();
  if (unread_.starts_with("\x1f\x8b")) decompressor_ = std::make_unique<Gzip>();
  if (unread_.starts_with("\x28\xb5\x2f\xfd")) decompressor_ = std::make_unique<Zstd>();
}

ByteStream::~ByteStream() = default;

bool ByteStream::refill() {
  if (!unread_.empty()) return true;
  block_ = file_.read(kBlockSize);
  unread_ = block_;
  consumed_ += std::ssize(block_);
  return !block_.empty();
}

std::string ByteStream::next() {
  if (!decompressor_) {
    refill();
    return std::string(std::exchange(unread_, {}));
  }
  std::string out(kBlockSize, '\0');
  while (true) {
    const bool has_input = refill();
    if (!has_input && decompressor_->at_frame_end) return {};
    const auto [written, error] = decompressor_->run(unread_, out);
    if (error != nullptr) refuse("{}: the compressed data is damaged: {}", file_.path(), error);
    if (written > 0) return out.substr(0, written);
    if (!has_input && !decompressor_->at_frame_end)
      refuse("{}: the compressed data is cut short", file_.path());
  }
}

}  // namespace braid
