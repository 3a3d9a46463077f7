// Finds the files that a user's data source stands for.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/data/splits.h"
#include "megatron_core/io/console.h"

namespace braid {

// `source` is a file, a folder (with everything below it except hidden names), or a glob (`*`, `?`, `[ab]`,
// `{a,b}`, `~`). The result is sorted, and never empty. These are left out of a folder or glob, and named on
// the console: pictures and other binary files; a README and the other files that describe a dataset; and the
// files of other splits, unless the glob spells out a split's name. Of Megatron's shards, the result has the
// .bin files, and then nothing else.
std::vector<std::string> find_files(const std::string& source, Console& console,
                                    DataSplit split = DataSplit::Training);

// Whether this is a .bin file with its .idx beside it.
bool is_shard(const std::string& path);

}  // namespace braid
