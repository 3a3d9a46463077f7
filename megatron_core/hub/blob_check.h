// Checks a download against the name that the hub gives to its contents.
#pragma once

#include <string>

namespace braid::hub {

// The hub names a large file by its SHA-256, and any other by its git blob hash. A mirror may use a tag that
// is no hash, and then any file passes.
bool has_contents_named(const std::string& path, const std::string& blob_name);

}  // namespace braid::hub
