// Who may use the server.
#pragma once

#include "generation/server/http/http.h"

namespace braid::server {

// With a key, a request must bear it. Without one, the server is on loopback, and what is left to keep out is
// a web page that the user's browser shows. Throws ApiError.
void check_access(const HttpRequest& request, const std::optional<std::string>& key);

}  // namespace braid::server
