// A file that is written under a temporary name, and gets its own name only when it is whole.
#pragma once

#include <vector>

#include "megatron_core/io/file.h"

namespace braid {

enum class Readers { Owner, Anyone };  // Anyone: as far as the umask allows

// Who may read what is made from these files: anyone, only if anyone may read them all.
Readers readers_of(const std::vector<std::string>& paths);

// The temporary file is removed unless it has been published.
class StagedFile : Pinned {
 public:
  StagedFile(std::string path, Readers readers);

  const std::string& temporary_path() const { return temporary_.path(); }
  void append(std::string_view bytes) { file_.append(bytes); }
  void sync() const { file_.sync(); }
  void publish() const { braid::publish(temporary_.path(), path_); }

 private:
  std::string path_;
  RemoveOnExit temporary_;
  File file_;
};

}  // namespace braid
