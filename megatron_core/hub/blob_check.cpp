#include "megatron_core/hub/blob_check.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "megatron_core/io/file.h"
#include "megatron_core/support/error.h"

namespace braid::hub {
namespace {

// The digest of `start` and then of the file's bytes, in hexadecimal.
std::string digest_of(const EVP_MD* kind, std::string start, File& file) {
  constexpr size_t kBytesAtOnce = 1 << 20;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit_ex(state.get(), kind, nullptr) != 1)
    fail("libcrypto cannot hash {}", file.path());
  for (std::string block = std::move(start) + file.read(kBytesAtOnce); !block.empty();
       block = file.read(kBytesAtOnce))
    EVP_DigestUpdate(state.get(), block.data(), block.size());
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(state.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace

bool has_contents_named(const std::string& path, const std::string& blob_name) {
  if (blob_name.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  File file(path, File::Mode::Read);
  if (blob_name.size() == 64) return digest_of(EVP_sha256(), "", file) == blob_name;
  return blob_name.size() != 40 ||
         digest_of(EVP_sha1(), fmt::format("blob {}", file.size()) + '\0', file) == blob_name;
}

}  // namespace braid::hub
