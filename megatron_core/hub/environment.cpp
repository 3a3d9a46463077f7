#include "megatron_core/hub/environment.h"

#include <algorithm>
#include <cctype>

#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/text.h"

namespace braid::hub {
namespace {

constexpr long kUsualTimeout = 30;

bool is_on(const char* variable) {
  const std::string setting = lowercase(environment_variable(variable).value_or(""));
  return setting == "1" || setting == "true" || setting == "yes" || setting == "on";
}

// Expands a leading ~, $NAME and ${NAME}. A variable that is not set stays as it is written.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, environment_variable("HOME").value_or("~"));
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    size_t end = at + 1 + braces;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const auto value = environment_variable(path.substr(at + 1 + braces, end - at - 1 - braces).c_str());
    if (value) path.replace(at, end + braces - at, *value);
    at += value ? value->size() : 1;
  }
  return path;
}

std::string home_folder() {
  return expanded(environment_variable("HF_HOME").value_or(user_cache_folder() + "/huggingface"));
}

long timeout_in(const char* variable) {
  return std::max<long>(1,
                        parse_integer(environment_variable(variable).value_or("")).value_or(kUsualTimeout));
}

}  // namespace

std::string endpoint() {
  const std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.substr(0, url.find_last_not_of('/') + 1);
}

std::string cache_folder() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment_variable(variable)) return expanded(*folder);
  }
  return home_folder() + "/hub";
}

std::optional<std::string> token() {
  constexpr size_t kLargestTokenFile = 1 << 20;
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::nullopt;
  std::string text =
      environment_variable("HF_TOKEN").value_or(environment_variable("HUGGING_FACE_HUB_TOKEN").value_or(""));
  const std::string path = expanded(environment_variable("HF_TOKEN_PATH").value_or(home_folder() + "/token"));
  if (trim(text).empty() && path_exists(path)) text = read_text(path, kLargestTokenFile);
  std::erase_if(text, [](char letter) { return letter == '\r' || letter == '\n'; });
  return trim(text).empty() ? std::nullopt : std::optional<std::string>(trim(text));
}

std::optional<std::string> offline_variable() {
  const char* variable = environment_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  return is_on(variable) ? std::optional(variable) : std::nullopt;
}

long headers_timeout() { return timeout_in("HF_HUB_ETAG_TIMEOUT"); }
long download_timeout() { return timeout_in("HF_HUB_DOWNLOAD_TIMEOUT"); }

}  // namespace braid::hub
