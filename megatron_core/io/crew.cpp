#include "megatron_core/io/crew.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/io/file_contents.h"
#include "megatron_core/io/json.h"
#include "megatron_core/support/range.h"

namespace braid {
namespace {

constinit const Errand* latest_errand = nullptr;

const Errand& errand_named(const std::string& name) {
  for (const Errand* errand = latest_errand; errand != nullptr; errand = errand->defined_before) {
    if (name == errand->name) return *errand;
  }
  fail("this braid has no errand '{}'", name);
}

// Messages are in CBOR, since a path need not be UTF-8.
std::string message_of(const Json& value) {
  std::string bytes;
  Json::to_cbor(value, bytes);
  return bytes;
}

// The results of the tasks `first`, `first + step`, ... below `end`. After a failure, the tasks that have not
// begun are left out too; each of those results is null.
Json results_of(const Errand::Task& task, int64_t first, int64_t step, int64_t end, int threads,
                const std::function<void(double)>& progress) {
  const int64_t count = ceil_div(end - first, step);
  Json::array_t results(count);
  std::atomic<int64_t> next = 0;
  const auto work = [&](bool reports) {
    for (int64_t place = next++; place < count; place = next++) {
      if (reports && place > 0) progress(static_cast<double>(place) / static_cast<double>(count));
      try {
        results[place] = task(first + place * step);
      } catch (const std::exception&) {
        next = count;
      }
    }
  };
  std::vector<std::jthread> others(std::max<int64_t>(std::min<int64_t>(threads, count) - 1, 0));
  for (std::jthread& thread : others) thread = std::jthread(work, false);
  work(progress != nullptr);
  others.clear();
  return results;
}

}  // namespace

Errand::Errand(const char* unique_name, Prepare preparation) noexcept
    : name(unique_name), prepare(preparation), defined_before(latest_errand) {
  latest_errand = this;
}

struct Crew::State {
  int threads() const { return std::max(1, cpu_cores() / processes.on_same_cores); }

  Processes processes;
  bool has_help = false;  // on the leader, while the others wait for tasks
  Json findings = Json::object();
};

Crew::Crew() : state_(std::make_shared<State>()) {}

Crew::Crew(Processes processes) : Crew() { state_->processes = std::move(processes); }

bool Crew::is_alone() const { return state_->processes.size == 1; }

void Crew::lead(const std::function<void()>& work) const {
  if (is_alone()) return work();
  if (state_->processes.rank != 0) return help();
  state_->has_help = true;
  work();
  state_->has_help = false;
  state_->processes.broadcast(message_of({{"findings", state_->findings}}));
}

void Crew::leader_first(const std::function<void()>& work) const {
  lead(work);
  if (state_->processes.rank != 0) work();
}

void Crew::help() const {
  const Processes& processes = state_->processes;
  while (true) {
    Json call = Json::from_cbor(processes.broadcast(""));
    if (call.contains("findings")) {
      state_->findings = std::move(call["findings"]);
      return;
    }
    const int64_t tasks = call.at("tasks");
    std::string answer;
    try {
      if (processes.rank < tasks && call.at("stamp") == stamp_of(call.at("files"))) {
        answer = message_of(results_of(errand_named(call.at("errand")).prepare(call.at("brief")),
                                       processes.rank, processes.size, tasks, state_->threads(), nullptr));
      }
    } catch (const std::exception&) {
      answer.clear();  // the leader does these tasks, and reports any fault that it meets too
    }
    processes.gather(answer);
  }
}

std::vector<Json> Crew::share(const Work& work) const {
  if (work.tasks == 0) return {};
  const Processes& processes = state_->processes;
  const Errand::Task task = work.errand.prepare(work.brief);
  const int takers = state_->has_help && work.tasks > 1 ? processes.size : 1;
  if (takers > 1) {
    processes.broadcast(message_of({{"errand", work.errand.name},
                                    {"brief", work.brief},
                                    {"tasks", work.tasks},
                                    {"files", work.files},
                                    {"stamp", stamp_of(work.files)}}));
  }
  std::vector<Json> results(work.tasks);
  const auto take = [&](int64_t rank, Json own) {
    for (int64_t place = 0; place < std::ssize(own); ++place)
      results.at(rank + place * takers) = std::move(own[place]);
  };
  take(0, results_of(task, 0, takers, work.tasks, state_->threads(), work.progress));
  if (takers > 1) {
    const std::vector<std::string> answers = processes.gather("");
    for (int rank = 1; rank < takers; ++rank) {
      if (!answers[rank].empty()) take(rank, Json::from_cbor(answers[rank]));
    }
  }
  for (int64_t number = 0; number < work.tasks; ++number) {
    if (results[number].is_null()) results[number] = task(number);
  }
  return results;
}

Json Crew::once(const std::string& kind, const std::vector<std::string>& files,
                const std::function<Json()>& find) const {
  if (is_alone()) return find();
  const std::string key = kind + as_hex(stamp_of(files));
  if (!state_->findings.contains(key)) {
    Json found = find();
    state_->findings[key] = std::move(found);
  }
  return state_->findings[key];
}

}  // namespace braid
