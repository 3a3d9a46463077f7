// OpenAI's API over a generator.
#pragma once

#include "generation/server/http/port.h"
#include "generation/service.h"
#include "generation/text/text_model.h"
#include "megatron_core/io/console.h"

namespace braid::server {

struct ServerOptions {
  std::optional<std::string> key;
  int64_t most_body_bytes = 8 << 20;
  int64_t most_queued = 1024;  // sequences, those that run included
  int64_t most_connections = 1024;
  double patience_seconds = 60;  // see Connection
};

// Serves until `closing` rings or the service fails, and then lets the running requests end. Calls
// `when_ready` before the first request, and writes a line for each to `log`.
void serve(Port& port, const TextModels& models, Service& service, const ServerOptions& options,
           const Bell& closing, Console& log, const std::function<void()>& when_ready);

}  // namespace braid::server
