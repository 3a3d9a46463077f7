#include "training/setup/job_checks.h"

#include "megatron_core/config/yaml.h"
#include "megatron_core/io/file.h"

namespace braid {

void fit_to_job(Settings& settings, const Job& job) {
  Layout& layout = settings.config.layout;
  job.set_timeout(settings.config.trainer.timeout_s);
  if (!job.is_alone() && !settings.schema.is_set("trainer.devices"))
    layout.devices = std::max(1, job.size() / layout.nodes);
  if (job.is_alone() ? layout.nodes == 1 : layout.ranks() == job.size()) return;
  const std::string problem =
      job.is_alone() ? fmt::format("{} nodes need a launcher: start braid with mpirun -np {}, or srun",
                                   layout.nodes, layout.ranks())
                     : fmt::format(
                           "the launcher has started {} processes, and trainer.devices x trainer.num_nodes "
                           "is {} x {} = {}",
                           job.size(), layout.devices, layout.nodes, layout.ranks());
  throw InputError(settings.schema.explain({{"trainer.devices", "trainer.num_nodes"}, problem}));
}

void require_same_config(const Run& run) {
  const char* own = run.config.trainer.gpus != nullptr ? "a GPU" : "the CPU";
  if (const std::string found = run.job.lead([&] { return own; }); found != own)
    refuse("rank 0 would use {}, and this rank {}; set trainer.accelerator", found, own);
  const std::string leaders = run.job.lead([&] { return run.resolved_yaml; });
  if (leaders != run.resolved_yaml) {
    const config::Value theirs = config::parse_yaml(leaders, "");
    for (const config::ResolvedKey& key : run.keys) {
      const config::Value* there = theirs.find(key.path);
      if (there == nullptr || there->describe() == key.value) continue;
      refuse("the config differs from rank 0's: {} is {} here, and {} there", key.path, key.value,
             there->describe());
    }
    refuse("the config has other keys than rank 0's; run one version of braid everywhere");
  }
  run.job.barrier();
}

void require_shared_folder(const Job& job, const std::string& folder) {
  if (job.is_alone()) return;
  std::optional<RemoveOnExit> mark;
  const std::string path = job.lead([&] {
    const File file(mark.emplace(temporary_name(folder + "/launch")).path(), File::Mode::Create);
    file.sync();
    return file.path();
  });
  if (!path_exists(path))
    refuse("{} here is not the folder that rank 0 writes to; the run folder must be on a shared file system",
           folder);
  job.barrier();
}

}  // namespace braid
