// A run keeps the defaults that it began with. Some defaults depend on the job, the data, the machine, the
// day or the release, so a run's config.yaml lists those that braid chose, and a later launch takes them from
// there.
#pragma once

#include "training/config/run_config.h"

namespace braid {

// The config of the run that `config` continues: that of its newest checkpoint, of its result, or of the
// checkpoint that it branches from.
std::optional<config::Value> continued_config(const RunConfig& config);

class KeptDefaults {
 public:
  // The top-level entry of a run's config.yaml that has the list. It is no setting.
  static constexpr const char* kListName = "chosen_by_braid";

  KeptDefaults() = default;
  // Sets each key that both this config and the `earlier` one left to braid.
  KeptDefaults(const config::Schema& schema, const config::Value& earlier, RunConfig& config);

  bool has(const std::string& path) const { return kept_.contains(path); }
  // The resolved config, with the list.
  config::Value written(const config::Schema& schema) const;
  // "key=value" for each such default that bears on the run.
  std::vector<std::string> described(const config::Schema& schema) const;

 private:
  std::vector<std::string> chosen_;
  std::set<std::string> kept_;
};

}  // namespace braid
