#include "generation/server/server.h"

#include <algorithm>
#include <ctime>

#include "generation/server/access.h"
#include "generation/server/completion.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

// The bodies that are being read or parsed at one time may come to this, or to two of the largest.
constexpr int64_t kUsualBodiesBytes = 64 << 20;
constexpr std::string_view kModelsPath = "/v1/models";

// One request, until its reply has been written. It then writes its line, in which nothing is the client's
// text.
struct Exchange : Pinned {
  Exchange(Connection& its_client, Console& its_log) : client(its_client), log(its_log) {}
  ~Exchange() {
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    const std::string summary = completion ? ", " + completion->summary() : "";
    completion.reset();
    log.line(fmt::format("{}: {}{}, {:.2f} s", route,
                         client.is_broken() ? "cancelled" : std::to_string(status), summary,
                         seconds.count()));
  }

  Connection& client;
  Console& log;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  std::string_view route = "another path";
  int status = 200;
  std::unique_ptr<Completion> completion;
};

class Api : Pinned {
 public:
  Api(const TextModels& models, Service& service, const ServerOptions& options, Console& log)
      : service_(service),
        options_(options),
        log_(log),
        queue_(options.most_queued),
        bodies_(std::max(kUsualBodiesBytes, 2 * options.most_body_bytes)) {
    models_.reserve(models.size());
    for (const auto& model : models) models_.emplace_back(*model, service.generator().longest_sequence());
  }

  HttpReply answer(const HttpRequest& request, Connection& client) {
    const auto exchange = std::make_shared<Exchange>(client, log_);
    const auto refusal = [&](const ApiError& error) {
      exchange->status = error.status;
      return HttpReply{error.status, error_json(error)};
    };
    try {
      return route(request, exchange);
    } catch (const ApiError& error) {
      return refusal(error);
    } catch (const InputError& error) {
      return refusal({400, error.what()});
    } catch (const std::exception& error) {
      return refusal({500, error.what()});
    }
  }

 private:
  HttpReply route(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) {
    std::string_view path = request.path;
    if (path.ends_with('/')) path.remove_suffix(1);
    const auto is_for = [&](std::string_view route, std::string_view method) {
      if (path != route && !(route == kModelsPath && path.starts_with("/v1/models/"))) return false;
      exchange->route = route;
      // Whoever balances the load may ask for the server's health without its key.
      if (route != "/health" || !options_.key) check_access(request, options_.key);
      if (request.method == method || (method == "GET" && request.method == "HEAD")) return true;
      throw ApiError(405, fmt::format("{} takes {}", route, method));
    };
    if (is_for("/v1/completions", "POST")) return complete(Endpoint::Completions, request, exchange);
    if (is_for("/v1/chat/completions", "POST")) return complete(Endpoint::Chat, request, exchange);
    if (is_for("/health", "GET")) return {.json = R"({"status":"ok"})"};
    if (is_for(kModelsPath, "GET")) return {.json = json_text(listing(path.substr(kModelsPath.size())))};
    check_access(request, options_.key);
    throw ApiError(404, "the paths are /v1/models, /v1/completions, /v1/chat/completions and /health");
  }

  // `rest` is empty for all models, or else /NAME.
  OrderedJson listing(std::string_view rest) const {
    const auto describe = [&](const ServedModel& model) {
      return OrderedJson{{"id", model.name()},
                         {"object", "model"},
                         {"created", started_},
                         {"owned_by", "braid"},
                         {"max_model_len", service_.generator().longest_sequence()}};
    };
    if (!rest.empty()) return describe(model_named(std::string(rest.substr(1))));
    return {{"object", "list"}, {"data", transformed(models_, describe)}};
  }

  const ServedModel& model_named(const std::optional<std::string>& name) const {
    if (models_.size() == 1) return models_.front();
    if (!name) refuse_parameter("model", "is missing; /v1/models lists the names");
    const auto found = std::ranges::find(models_, *name, &ServedModel::name);
    if (found != models_.end()) return *found;
    throw ApiError(404,
                   fmt::format("there is no model '{}'; /v1/models lists the names", shortened(*name, 80)),
                   "model_not_found", "model");
  }

  std::string read_body(const HttpRequest& request, Quota::Share& memory) const {
    std::string body;
    bool fits = request.declared_bytes <= options_.most_body_bytes, has_memory = true;
    const bool is_read = fits && request.read_body([&](std::string_view bytes) {
      fits = std::ssize(body) + std::ssize(bytes) <= options_.most_body_bytes;
      has_memory = memory.take(std::ssize(bytes));
      body += bytes;
      return fits && has_memory;
    });
    if (!fits)
      throw ApiError(413, fmt::format("the request's body is more than {} bytes", options_.most_body_bytes));
    if (!has_memory) throw ApiError(429, "too many large requests are being read at once");
    if (!is_read)
      refuse("the request's body is broken, or has not come within {} s", options_.patience_seconds);
    return body;
  }

  void start(Endpoint endpoint, const HttpRequest& http, Exchange& exchange) {
    Quota::Share memory(bodies_);
    ApiRequest request = read_request(endpoint, read_body(http, memory));
    const ServedModel& model = model_named(request.model);
    exchange.completion = std::make_unique<Completion>(std::move(request), model, service_, queue_);
  }

  HttpReply complete(Endpoint endpoint, const HttpRequest& request,
                     const std::shared_ptr<Exchange>& exchange) {
    start(endpoint, request, *exchange);
    if (!exchange->completion->streams()) return {.json = exchange->completion->whole(exchange->client)};
    return {.write_events = [exchange](const TakeBytes& send) {
      exchange->completion->stream(exchange->client, send);
    }};
  }

  Service& service_;
  const ServerOptions& options_;
  Console& log_;
  std::vector<ServedModel> models_;
  Quota queue_, bodies_;
  int64_t started_ = std::time(nullptr);
};

}  // namespace

void serve(Port& port, const TextModels& models, Service& service, const ServerOptions& options,
           const Bell& closing, Console& log, const std::function<void()>& when_ready) {
  Api api(models, service, options, log);
  const HttpReply malformed{
      400, error_json({400, "the request is not HTTP/1.1, or its head is too long or late"})};
  const auto converse = [&](Connection& client) {
    const auto answer = [&](const HttpRequest& request) { return api.answer(request, client); };
    speak_http(client, {options.most_body_bytes, answer, malformed});
  };
  const ApiError crowded(429, fmt::format("the server has {} connections already", options.most_connections));
  when_ready();
  port.accept_until(closing,
                    {.most_connections = options.most_connections,
                     .patience = std::chrono::ceil<std::chrono::milliseconds>(
                         std::chrono::duration<double>(options.patience_seconds)),
                     .serve = converse,
                     .refusal = closing_reply(crowded.status, "Too Many Requests", error_json(crowded)),
                     .has_failed = [&] { return service.has_failed(); }});
}

}  // namespace braid::server
