// Files, with errors that name the path and the system's reason.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid {

template <class T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// An open file. A file that cannot be read is bad input; a file that cannot be written is a
// failure of the run.
class File : Pinned {
 public:
  enum class Mode { Read, Create, Append };

  File(std::string path, Mode mode);
  ~File();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // The next bytes; fewer than `most` only at the end.
  std::string read(size_t most);
  void append(std::string_view bytes);
  // Threads may write different places at once.
  void write_at(int64_t offset, std::string_view bytes) const;
  void sync() const;
  void truncate(int64_t size) const;
  // Takes an exclusive lock; false if another open file holds the lock. The system drops the lock when its
  // holder ends, however that happens.
  bool try_lock() const;

 private:
  std::string path_;
  int descriptor_;
  int64_t appended_ = 0;
};

// A whole file in memory, read on demand.
class MappedFile : Pinned {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }
  // Copies some of the bytes. Refuses if another program has cut the file short, where reading `bytes` would
  // end the process with SIGBUS.
  void copy(int64_t offset, int64_t size, void* to) const;

 private:
  std::string path_;
  void* address_ = nullptr;
  size_t size_ = 0;
};

// A folder that stays known when it is renamed.
class FollowedFolder {
 public:
  explicit FollowedFolder(const std::string& path) : folder_(path, File::Mode::Read) {}

  // Where the folder is now, in the given spelling while that holds. Fails if the folder has been removed.
  std::string path() const;
  bool try_lock() const { return folder_.try_lock(); }

 private:
  File folder_;
};

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
void make_folders(const std::string& path);
// $XDG_CACHE_HOME, else ~/.cache.
std::string user_cache_folder();
// The path of a module that the program loads on demand: under the program's prefix if it is installed there,
// or else beside the program, as in a build folder.
std::string module_path(const std::string& name);
// Renames `from` to `to` in one atomic step. Once this returns, the new file survives a crash.
void publish(const std::string& from, const std::string& to);
// Like `publish`, for a folder. If `to` is an existing folder, which may be a mount point or a link, the
// files move into `to` one by one.
void publish_folder(const std::string& from, const std::string& to);
// A name beside `path` that no other writer uses, to write to and then publish.
std::string temporary_name(const std::string& path);
// Removes the folder's files with such names that no writer holds a lock on.
void remove_abandoned_files(const std::string& folder);
// Writes a file atomically: a reader sees the old contents or the new, never a part.
void write_file(const std::string& path, std::string_view contents);

// On destruction, removes a file or folder if it still exists.
class RemoveOnExit : Pinned {
 public:
  explicit RemoveOnExit(std::string path) : path_(std::move(path)) {}
  ~RemoveOnExit();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace braid
