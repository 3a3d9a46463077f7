// Shares the work of a launch that grows with its inputs, such as hashing them, among the threads of all the
// job's processes. The leading process decides what is to be done, and the others help it while they wait.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "megatron_core/io/json_fwd.h"

namespace braid {

// A kind of work that falls into numbered tasks. Define each errand once, at namespace scope: a process finds
// it by its name.
struct Errand {
  // Threads call a Task at the same time. It never returns null, and may be called again for one number.
  using Task = std::function<Json(std::int64_t number)>;
  // Called once in each process that has a task.
  using Prepare = Task (*)(const Json& brief);

  Errand(const char* unique_name, Prepare preparation) noexcept;

  const char* name;
  Prepare prepare;
  const Errand* defined_before;
};

// A handle; its copies share what the leader has found.
class Crew {
 public:
  struct Processes {
    int rank = 0, size = 1;
    int on_same_cores = 1;
    std::function<std::string(const std::string&)> broadcast;  // every process gets the leader's text
    std::function<std::vector<std::string>(const std::string&)> gather;  // the leader gets every text
  };
  struct Work {
    const Errand& errand;
    const Json& brief;
    std::int64_t tasks = 0;
    // A process helps only if it sees these very files, untouched. Its host may have others of those names.
    std::vector<std::string> files;
    std::function<void(double fraction)> progress;  // may be null
  };

  // This process alone.
  Crew();
  explicit Crew(Processes processes);

  bool is_alone() const;

  // Every process calls these two. The leader runs `work`, while the others take tasks from its calls of
  // `share`. With `leader_first`, the others then run `work` too.
  void lead(const std::function<void()>& work) const;
  void leader_first(const std::function<void()>& work) const;

  // Each task's result. Outside the leader's `work`, this process does all the tasks. It also does again any
  // task that has failed, so the error that it throws is that of the first task that fails here.
  std::vector<Json> share(const Work& work) const;
  // What `find` finds out about these files. A process that sees the very files that the leader saw gets the
  // leader's finding of that kind, and does not call `find`.
  Json once(const std::string& kind, const std::vector<std::string>& files,
            const std::function<Json()>& find) const;

 private:
  struct State;

  void help() const;

  std::shared_ptr<State> state_;
};

}  // namespace braid
