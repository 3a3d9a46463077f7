// Finds the files that a user's data source stands for.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/io/console.h"
#include "megatron_core/support/hash.h"

namespace braid {

enum class DataSplit { Training, Validation };

// `source` is a file, a folder (with everything below it except hidden names), or a glob (`*`, `?`, `[ab]`,
// `{a,b}`, `~`). The result is sorted, and never empty. These are left out of a folder or glob, and named on
// the console: pictures and other binary files; a README and the other files that describe a dataset; and, of
// a folder whose files are all named for splits, the other splits.
std::vector<std::string> find_files(const std::string& source, Console& console,
                                    DataSplit split = DataSplit::Training);

// Goes on hashing with each file's size, whole path and time of change: what a cache's name depends on.
Hash with_file_stamps(Hash hash, const std::vector<std::string>& paths);

}  // namespace braid
