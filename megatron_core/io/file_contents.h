// Knowing files by their whole contents, without reading an untouched file again at each launch.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "megatron_core/io/json_fwd.h"
#include "megatron_core/support/hash.h"

namespace braid {

// A stamp is a hash of each file's inode, size and times. One of the times is the ctime, which the system
// sets at every write and which no copy or archive can preserve. So an equal stamp shows that the files are
// untouched. Another stamp shows nothing: the contents may be the same.
uint64_t stamp_of(const std::vector<std::string>& paths);

// The files' stamp, once the file system's clock has passed their last change, so that any later write gives
// another. Nothing for files that are so small that reading them again is quicker than remembering them.
std::optional<uint64_t> lasting_stamp_of(const std::vector<std::string>& paths);

// The path of an entry in a cache's folder. Entries are private, so each user of a folder has their own.
std::string cache_entry(const std::string& folder, std::string_view kind, Hash key);

// The place in the cache's folder for what has been found out about some files, for as long as they are
// untouched. Make the Memo before reading the files.
class Memo {
 public:
  Memo(std::string folder, std::string_view kind, const std::vector<std::string>& paths);

  std::optional<Json> recall() const;
  // Does nothing if the folder cannot be written.
  void keep(const Json& found) const;

 private:
  std::string folder_, path_;  // the path is empty for files that have no lasting stamp
};

// What `read` finds out about these files. It is not called again while a Memo has that.
Json remembered(const std::string& folder, std::string_view kind, const std::vector<std::string>& paths,
                const std::function<Json()>& read);

// The hash of all the bytes of each file, remembered in the cache's folder.
std::vector<uint64_t> hash_contents(const std::string& folder, const std::vector<std::string>& paths);

}  // namespace braid
