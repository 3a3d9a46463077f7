#include "generation/server/access.h"

#include <openssl/crypto.h>

#include "generation/server/api_error.h"
#include "generation/server/http/port.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

// The time that this takes tells nothing of how much of the key was right.
bool bears(std::string_view authorization, const std::string& key) {
  constexpr std::string_view kScheme = "bearer ";
  if (lowercase(authorization.substr(0, kScheme.size())) != kScheme) return false;
  const std::string_view given = trim(authorization.substr(kScheme.size()));
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

// `place` is a Host or an Origin: [SCHEME://]HOST[:PORT].
bool is_this_machine(std::string_view place) {
  if (const size_t scheme = place.find("://"); scheme != std::string_view::npos)
    place.remove_prefix(scheme + 3);
  return is_loopback(place.starts_with('[') ? place.substr(1, place.find(']') - 1)
                                            : place.substr(0, place.find(':')));
}

}  // namespace

void check_access(const HttpRequest& request, const std::optional<std::string>& key) {
  if (key) {
    if (bears(request.authorization, *key)) return;
    throw ApiError(401, "the request needs the server's key, as 'Authorization: Bearer KEY'",
                   "invalid_api_key");
  }
  // A page of another site sends its Origin. One whose name has been pointed at this machine sends that Host.
  for (const auto& [header, place] : {std::pair{"Host", &request.host}, {"Origin", &request.origin}}) {
    if (place->empty() || is_this_machine(*place)) continue;
    throw ApiError(403, fmt::format("the request's {} is not localhost or a loopback address. A server takes "
                                    "such a request only if it was started with BRAID_API_KEY",
                                    header));
  }
}

}  // namespace braid::server
