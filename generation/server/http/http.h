// HTTP on one connection.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "generation/server/http/connection.h"

namespace braid::server {

// Takes the next piece of a body. False means that no more can be taken.
using TakeBytes = std::function<bool(std::string_view)>;

struct HttpRequest {
  std::string method, path;
  std::string host, origin, authorization;  // headers; empty if absent
  int64_t declared_bytes = 0;               // of the body; 0 if it comes in chunks, and -1 for nonsense
  // Passes a POST's body on, decompressed. False if the body is broken or late, or was not taken.
  std::function<bool(const TakeBytes&)> read_body;
};

struct HttpReply {
  int status = 200;
  std::string json;
  // If set, the body is a stream of server-sent events, which this writes.
  std::function<void(const TakeBytes&)> write_events;
};

struct HttpHandler {
  int64_t most_body_bytes = 0;
  std::function<HttpReply(const HttpRequest&)> answer;
  HttpReply malformed;  // for what is not an HTTP request, or has too long a head
};

// Answers requests until the connection ends.
void speak_http(Connection& connection, const HttpHandler& handler);

// The bytes of a whole reply, after which the connection closes.
std::string closing_reply(int status, std::string_view reason, std::string_view json);

}  // namespace braid::server
