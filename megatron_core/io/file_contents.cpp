#include "megatron_core/io/file_contents.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "megatron_core/io/checksums.h"
#include "megatron_core/io/json.h"
#include "megatron_core/io/staged_file.h"

namespace braid {
namespace {

struct stat status_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    refuse("cannot read {}: {}", path, std::generic_category().message(errno));
  return status;
}

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Files' times move in ticks: of some milliseconds, or on some file systems of whole seconds.
void wait_for_tick_after(const timespec& change) {
  const std::chrono::nanoseconds tick = std::chrono::milliseconds(change.tv_nsec == 0 ? 2000 : 20);
  const std::chrono::nanoseconds age =
      std::chrono::system_clock::now().time_since_epoch() - since_epoch(change);
  std::this_thread::sleep_for(std::min(tick, tick - age));
}

}  // namespace

// The device's number is left out, since each node that mounts a file system numbers it anew.
uint64_t stamp_of(const std::vector<std::string>& paths) {
  Hash hash;
  for (const std::string& path : paths) {
    const struct stat status = status_of(path);
    hash = hash.then(static_cast<int64_t>(status.st_ino)).then(status.st_size);
    for (const timespec& time : {status.st_mtim, status.st_ctim})
      hash = hash.then(time.tv_sec).then(time.tv_nsec);
  }
  return hash.bits;
}

std::optional<uint64_t> lasting_stamp_of(const std::vector<std::string>& paths) {
  constexpr int64_t kLeastRememberedBytes = 1 << 20;
  const uint64_t stamp = stamp_of(paths);
  int64_t bytes = 0;
  timespec latest{};
  for (const std::string& path : paths) {
    const struct stat status = status_of(path);
    bytes += status.st_size;
    latest = std::ranges::max(latest, status.st_ctim, {}, since_epoch);
  }
  if (bytes < kLeastRememberedBytes) return std::nullopt;
  wait_for_tick_after(latest);
  return stamp;
}

std::string cache_entry(const std::string& folder, std::string_view kind, Hash key) {
  return fmt::format("{}/{}-{:016x}", folder, kind, key.then(int64_t{geteuid()}).bits);
}

Memo::Memo(std::string folder, std::string_view kind, const std::vector<std::string>& paths)
    : folder_(std::move(folder)) {
  if (const auto stamp = lasting_stamp_of(paths)) path_ = cache_entry(folder_, kind, Hash{*stamp}) + ".json";
}

std::optional<Json> Memo::recall() const {
  if (!path_exists(path_)) return std::nullopt;
  Json kept = Json::parse(MappedFile(path_).bytes(), nullptr, false);
  if (kept.is_discarded()) return std::nullopt;
  return std::make_optional(std::move(kept));
}

void Memo::keep(const Json& found) const {
  if (path_.empty()) return;
  try {
    make_folders(folder_);
    StagedFile file(path_, Readers::Owner);
    file.append(found.dump());
    file.publish();
  } catch (const std::runtime_error&) {
    return;  // the next launch reads the files again
  }
}

Json remembered(const std::string& folder, std::string_view kind, const std::vector<std::string>& paths,
                const std::function<Json()>& read) {
  const Memo memo(folder, kind, paths);
  if (std::optional<Json> kept = memo.recall()) return std::move(*kept);
  Json found = read();
  memo.keep(found);
  return found;
}

std::vector<uint64_t> hash_contents(const std::string& folder, const std::vector<std::string>& paths) {
  return remembered(folder, "contents", paths, [&] {
    Json hashes = Json::array();
    for (const std::string& path : paths) hashes.push_back(checksum_of(path));
    return hashes;
  });
}

}  // namespace braid
