// The variables with which people set up huggingface_hub, read as that library reads them.
#pragma once

#include <optional>
#include <string>

namespace braid::hub {

std::string endpoint();
std::string cache_folder();
std::optional<std::string> token();
// The variable that forbids the network, if one does.
std::optional<std::string> offline_variable();
// The seconds to wait for a file's headers, and for more of its bytes.
long headers_timeout();
long download_timeout();

}  // namespace braid::hub
