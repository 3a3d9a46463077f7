#include "training/config/kept_tasks.h"

#include "megatron_core/io/json.h"
#include "training/config/run_paths.h"

namespace braid {

void keep_scoring_of_tasks(const config::Schema& schema, RunConfig& config) {
  const std::string table = RunPaths{config.output.folder()}.final_model() + "/adapter_config.json";
  for (TaskTemplate& task : config.tuning.tasks.templates) {
    if (task.answer_only_loss.has_value()) continue;
    if (config.examples.is_first_encoding()) {
      task.answer_only_loss = false;
    } else if (!schema.is_set("model.answer_only_loss") && path_exists(table)) {
      reading(table, [&] {
        for (const Json& stored : load_json(table).value("task_templates", Json())) {
          if (stored.at("taskname") == task.name)
            task.answer_only_loss = get_optional<bool>(stored, "answer_only_loss");
        }
      });
    }
  }
}

}  // namespace braid
