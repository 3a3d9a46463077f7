// Checksums of a folder's files, in a list that `xxhsum -c` also reads.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "megatron_core/io/crew.h"

namespace braid {

inline constexpr const char* kChecksumsFile = "checksums.txt";

using Checksums = std::map<std::string, std::uint64_t>;  // XXH64, by file name

std::uint64_t checksum_of(const std::string& path);
void write_checksums(const std::string& folder, const Checksums& sums);
// Refuses a list that is missing or malformed.
Checksums read_checksums(const std::string& folder);

// A model's weights are the files of its folder that nobody edits by hand. `seal_weights` writes their
// checksums beside them. `check_weights` refuses a file that differs from its checksum, and passes a file
// that has none.
void seal_weights(const std::string& folder, const std::vector<std::string>& files);
void check_weights(const std::string& path);
// The crew shares the files among its processes.
void check_weights(const std::vector<std::string>& paths, const Crew& crew);

}  // namespace braid
