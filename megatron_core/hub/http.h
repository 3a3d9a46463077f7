// Downloading one file over HTTP, through libcurl.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "megatron_core/support/range.h"

namespace braid {

struct Download {
  std::string url;
  std::optional<std::string> token;  // sent to the URL's own host alone, never after a redirect to another
  // The file to write. It is made, with its folders, only if the server has the file. An empty path asks for
  // the headers alone.
  std::string path;
  std::function<void(double fraction)> progress;
};

struct HttpOutcome {
  int status = 0;     // 200 when the file is whole; 0 if there was no complete answer
  std::string error;  // why the download failed
  std::map<std::string, std::string> headers;  // by lowercase name; across redirects, the first of each
};

// Follows redirects. After a lost connection or a busy server the download is tried again, from
// where it stopped.
HttpOutcome download(const Download& request);

}  // namespace braid
