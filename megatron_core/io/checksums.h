// Checksums of a folder's files, in a list that `xxhsum -c` also reads.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace braid {

inline constexpr const char* kChecksumsFile = "checksums.txt";

using Checksums = std::map<std::string, std::uint64_t>;  // XXH64, by file name

std::uint64_t checksum_of(const std::string& path);
void write_checksums(const std::string& folder, const Checksums& sums);
// Refuses a list that is missing or malformed.
Checksums read_checksums(const std::string& folder);

// For a model's weights, the one file of its folder that nobody edits by hand. The check refuses a file that
// differs from the checksum beside it, and passes one that has none.
void seal_weights(const std::string& path);
void check_weights(const std::string& path);

}  // namespace braid
