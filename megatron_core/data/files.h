// Finds the files that a user's data source stands for, and tells JSON records from plain text.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/io/console.h"

namespace braid {

// `source` is a file, a folder (with everything below it except hidden names), or a glob (`*`, `?`, `[ab]`,
// `{a,b}`, `~`). The result is sorted, and never empty. Pictures and other binary files in a folder or glob
// are left out, and named on the console.
std::vector<std::string> find_files(const std::string& source, Console& console);

// True for a file named .jsonl, .ndjson or .json, perhaps followed by .gz or .zst. A file of any other name
// counts if its first record is a JSON object that has `key`.
bool holds_json_records(const std::string& path, const std::string& key);

}  // namespace braid
