#include "generation/server/completion.h"

#include <random>

namespace braid::server {
namespace {

uint64_t drawn_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

Completion::Completion(ApiRequest request, const ServedModel& model, Service& service, Quota& queue)
    : request_(std::move(request)),
      model_(model),
      places_(queue),
      prompts_(model.prepare(request_)),
      writer_(request_, model, prompts_),
      running_(service, request_.choice_count(), request_.streams) {
  for (const PreparedPrompt& prompt : prompts_) service.generator().check(prompt.request);
  if (request_.choice_count() > queue.size()) {
    refuse_parameter(request_.samples > 1 ? "n" : "prompt",
                     "asks for {} choices in all, and the queue holds {}", request_.choice_count(),
                     queue.size());
  }
  if (!places_.take(request_.choice_count()))
    throw ApiError(429, fmt::format("the queue of {} sequences is full", queue.size()), "queue_full");
  // The keys are those that `braid generate` gives the samples of its records.
  const RandomKey key{request_.seed ? static_cast<uint64_t>(*request_.seed) : drawn_seed()};
  for (int64_t index = 0; index < request_.choice_count(); ++index) {
    const int64_t place = index / request_.samples;
    Request keyed = prompts_[place].request;
    keyed.key = key.derive(place).derive(index % request_.samples);
    running_.start(std::move(keyed), model.choice(index, request_, prompts_[place]));
  }
}

std::string Completion::whole(Connection& client) {
  std::vector<Delta> deltas = running_.next(client);
  return writer_.whole(std::move(deltas), running_.generated());
}

void Completion::stream(Connection& client, const TakeBytes& send) {
  if (const std::string first = writer_.first_events(); !first.empty()) send(first);
  try {
    for (auto deltas = running_.next(client); !deltas.empty(); deltas = running_.next(client)) {
      std::string events;
      for (const Delta& delta : deltas) events += writer_.events(delta);
      send(events);
    }
    send(writer_.last_events(running_.generated()));
  } catch (const ApiError& error) {
    send(event_of(error_json(error)));
  }
}

std::string Completion::summary() const {
  return fmt::format("{}, {} + {} tokens", model_.name(), writer_.prompt_tokens(), running_.generated());
}

}  // namespace braid::server
