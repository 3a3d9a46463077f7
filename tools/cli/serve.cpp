#include <csignal>

#include "generation/server/server.h"
#include "megatron_core/support/text.h"
#include "tools/cli/command.h"
#include "training/answering/text_models.h"

namespace braid::cli {
namespace {

// A signal's handler can reach nothing but a global.
const server::Bell& closing_bell() {
  static const server::Bell bell;
  return bell;
}

// A second Ctrl-C comes from a person who will not wait, so it kills the process.
void close_on_signals() {
  closing_bell();
  for (const int signal : {SIGTERM, SIGINT}) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { closing_bell().ring(); };
    action.sa_flags = SA_RESTART | (signal == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
    sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go
}

class Serve final : public Command {
 public:
  Serve() {
    name = "serve";
    prints_its_result = false;
    example = "runs/run --port 8080";
    summary = "Answer OpenAI's API over HTTP, with a model and any of its adapters";
    arguments = {
        {"MODEL", &sources_.model, "A Hugging Face folder or hub name, or a run's or adapter's folder", true},
        {"KEYS", &sources_.keys,
         "key=value, for the layout and the precision: trainer.devices, trainer.precision and so on"},
        {"--adapter", &adapters_,
         "NAME=DIR: an adapter or prompt on MODEL, for requests to name. May be repeated"},
        {"--host", &host_,
         "The address to listen on. Default: 127.0.0.1. Any but loopback needs BRAID_API_KEY"},
        {"--port", &port_, "The port to listen on; 0 takes a free one", false, 0},
        {"--cpu", &stays_on_cpu_, "Run on the CPU even if there is a GPU"},
        {"--batch-size", &limits_.most_sequences, "How many answers are made at once", false, 1},
        {"--cache-tokens", &limits_.cache_tokens, "The most tokens that the cache holds, for all answers",
         false, 1},
        {"--max-queue", &options_.most_queued, "The most answers that run or wait; more get 429", false, 1},
        {"--max-connections", &options_.most_connections, "The most open connections; more get 429", false,
         1},
        {"--max-request-bytes", &options_.most_body_bytes, "The largest body of a request; more gets 413",
         false, 1},
        {"--client-timeout", &options_.patience_seconds,
         "The seconds that a client may be idle, take to send a request, or leave an answer unread", false,
         0.01}};
  }

  void run() override {
    *processes = Job::join_launched();
    gather_options();
    // The port comes first, so that one that is taken is refused before any download.
    std::unique_ptr<server::Port> port;
    if (processes->leads()) port = std::make_unique<server::Port>(permitted_host(), port_);
    Console console(processes->leads() ? stderr : nullptr);
    LoadedModels models(sources_, *processes, console);
    const TextModels named = text_models(models, sources_);
    for (const std::string& note : named.front()->notes()) console.line(note);
    // A launcher sends a signal to every process, and the others must go on while the leader's requests end.
    if (!port) close_on_signals();
    models.run(limits_, [&](Service& service) {
      if (!port) return;
      close_on_signals();
      server::serve(*port, named, service, options_, closing_bell(), console, [&] {
        const Generator& generator = service.generator();
        console.line(fmt::format("serving {} on {}; a sequence may have {} tokens, and the cache holds {}",
                                 count_of(std::ssize(named), "model"), models.place(),
                                 generator.longest_sequence(), generator.cache_tokens()));
        Console(stdout).line("listening on " + port->url());
      });
    });
  }

 private:
  void gather_options() {
    constexpr int64_t kMostPort = 65535, kMostCount = 1 << 20, kMostBytes = 1 << 30;
    for (const auto& [flag, value, most] : {std::tuple{"--port", port_, kMostPort},
                                            {"--batch-size", limits_.most_sequences, kMostCount},
                                            {"--max-request-bytes", options_.most_body_bytes, kMostBytes}}) {
      if (value > most) refuse("{} is {}, and must be at most {}", flag, value, most);
    }
    if (options_.patience_seconds > kMostCount) refuse("--client-timeout must be at most {}", kMostCount);
    for (const std::string& adapter : adapters_) {
      const size_t equals = adapter.find('=');
      if (equals == std::string::npos || equals == 0 || equals + 1 == adapter.size())
        refuse("--adapter is '{}', and must be NAME=DIR", adapter);
      sources_.named_adapters.emplace_back(adapter.substr(0, equals), adapter.substr(equals + 1));
    }
    if (stays_on_cpu_) sources_.keys.emplace_back("trainer.accelerator=cpu");
    sources_.families = families;
    // A pass has room for a token of each sequence, and for prompts besides.
    limits_.pass_tokens = std::max(limits_.pass_tokens, 2 * limits_.most_sequences);
    if (const std::string key(trim(environment_variable("BRAID_API_KEY").value_or(""))); !key.empty())
      options_.key = key;
  }

  const std::string& permitted_host() const {
    if (!options_.key && !server::is_loopback(host_))
      refuse("--host '{}' is not loopback, so other machines could use the server; set BRAID_API_KEY", host_);
    return host_;
  }

  ModelSources sources_;
  std::vector<std::string> adapters_;
  std::string host_ = "127.0.0.1";
  int64_t port_ = 8000;
  bool stays_on_cpu_ = false;
  GeneratorLimits limits_;
  server::ServerOptions options_;
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<Serve>(); }

}  // namespace braid::cli
