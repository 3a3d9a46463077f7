#include "megatron_core/io/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "megatron_core/support/error.h"

namespace braid {
namespace {

// The file has its permissions from its first instant, since one who has opened it can go on reading it.
std::string created_for(Readers readers, std::string path) {
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, readers == Readers::Owner ? 0600 : 0666);
  if (descriptor < 0) fail("cannot write {}: {}", path, std::generic_category().message(errno));
  close(descriptor);
  return path;
}

}  // namespace

Readers readers_of(const std::vector<std::string>& paths) {
  using std::filesystem::perms;
  const auto is_public = [](const std::string& path) {
    std::error_code ignored;
    return (std::filesystem::status(path, ignored).permissions() & perms::others_read) != perms::none;
  };
  return std::ranges::all_of(paths, is_public) ? Readers::Anyone : Readers::Owner;
}

StagedFile::StagedFile(std::string path, Readers readers)
    : path_(std::move(path)),
      temporary_(created_for(readers, temporary_name(path_))),
      file_(temporary_.path(), File::Mode::Append) {
  file_.try_lock();  // against remove_abandoned_files
}

}  // namespace braid
