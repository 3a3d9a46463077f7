// From what a user calls a source to the files that it stands for.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/io/console.h"

namespace braid {

// A file, a folder with all below it but hidden names, or a glob (`*`, `?`, `[ab]`, `{a,b}`, `~`). The result
// is sorted, and never empty. Pictures and other binary files in a folder or glob are left out, and named on
// the console.
std::vector<std::string> find_files(const std::string& source, Console& console);

// By name: .jsonl, .ndjson or .json, perhaps followed by .gz or .zst. Under any other name, a file whose
// first record is a JSON object with this key.
bool holds_json_records(const std::string& path, const std::string& key);

}  // namespace braid
