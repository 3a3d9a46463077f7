#include "training/checkpoint/checkpoint.h"

#include <algorithm>

#include "megatron_core/io/checksums.h"
#include "megatron_core/io/json.h"

namespace braid::checkpoint {
namespace {

// The parts come first, so that in an unchanged layout each rank checks the part that it is about to load.
std::string file_of_task(const Json& brief, int64_t task) {
  const int64_t parts = brief.at("parts");
  return task < parts ? part_name(static_cast<int>(task))
                      : brief.at("others").at(task - parts).get<std::string>();
}

Errand::Task prepare_checksums(const Json& brief) {
  return [brief](int64_t task) {
    return Json(checksum_of(brief.at("folder").get<std::string>() + "/" + file_of_task(brief, task)));
  };
}

const Errand kChecksums("checkpoint checksums", prepare_checksums);

void require_undamaged(const std::string& folder, int parts, const Crew& crew) {
  const Checksums sums = read_checksums(folder);
  const auto require_listed = [&](const std::string& name) {
    if (!sums.contains(name)) refuse("{}/{} lacks {}", folder, kChecksumsFile, name);
  };
  require_listed(kManifestFile);
  require_listed(kConfigFile);
  if (path_exists(folder + "/" + kIndexFile)) require_listed(kIndexFile);
  Checksums others = sums;
  for (int rank = 0; rank < parts; ++rank) {
    require_listed(part_name(rank));
    others.erase(part_name(rank));
  }
  Json brief{{"folder", folder}, {"parts", parts}, {"others", Json::array()}};
  for (const auto& [name, sum] : others) brief["others"].push_back(name);
  const std::vector<Json> found =
      crew.share({kChecksums, brief, std::ssize(sums), {folder + "/" + kChecksumsFile}});
  for (int64_t task = 0; task < std::ssize(found); ++task) {
    const std::string name = file_of_task(brief, task);
    if (found[task] != sums.at(name)) refuse("{}/{} differs from its checksum", folder, name);
  }
}

}  // namespace

// The format version is checked before the checksums, so that a newer format is never mistaken for damage.
Checkpoint::Checkpoint(std::string folder, CheckedByLeader /*unused*/)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_)), parts_(folder_, manifest_.parts) {}

// A process that is alone will read all the parts. Once they are open, a run may prune the checkpoint.
Checkpoint::Checkpoint(std::string folder, const Crew& crew)
    : Checkpoint(std::move(folder), CheckedByLeader()) {
  crew.once(kChecksums.name, {folder_ + "/" + kChecksumsFile}, [&] {
    require_undamaged(folder_, manifest_.parts, crew);
    return Json(true);
  });
  if (crew.is_alone() || !parts_.has_index()) parts_.require_whole(manifest_);
}

CheckpointPointer open_on_all(const Job& job, const std::function<CheckpointPointer(const Crew&)>& open) {
  const Crew crew = job.crew();
  CheckpointPointer opened;
  crew.lead([&] { opened = open(crew); });
  const std::string folder = job.lead([&] { return opened ? opened->folder() : ""; });
  if (job.leads() || folder.empty()) return opened;
  if (!has_manifest(folder))
    refuse("rank 0 finds {}, and this rank does not; it must be on a shared file system", folder);
  return std::make_shared<Checkpoint>(folder, Checkpoint::CheckedByLeader());
}

void SavedState::read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const {
  if (frozen_ && !checkpoint_->holds(piece.name)) return frozen_->read(spec, piece, values);
  checkpoint_->read(kind_, piece, values);
}

}  // namespace braid::checkpoint
