#include "megatron_core/hub/model_files.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "megatron_core/hub/http.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSmallFile = 1 << 20;

// Whether a name is safe as one part of a path or a URL, wherever the name came from.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_.").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_plain);
}

std::string hub_home() {
  return environment_variable("HF_HOME").value_or(user_cache_folder() + "/huggingface");
}

std::optional<std::string> read_line_if_there(const std::string& path) {
  return path_exists(path) ? std::optional<std::string>(trim(read_text(path, kSmallFile))) : std::nullopt;
}

std::optional<std::string> hub_token() {
  const auto token = environment_variable("HF_TOKEN");
  return token ? std::optional<std::string>(trim(*token)) : read_line_if_there(hub_home() + "/token");
}

bool is_offline() {
  const std::string setting = lowercase(environment_variable("HF_HUB_OFFLINE").value_or(""));
  return setting == "1" || setting == "true" || setting == "yes" || setting == "on";
}

// Suggests a folder with a similar name, since a mistyped folder, or a run's name without its runs/, also
// looks like a hub name.
std::string hint_at_folder(const fs::path& name) {
  std::vector<std::string> folders;
  std::error_code ignored;
  for (const fs::path& path :
       fs::directory_iterator(name.has_parent_path() ? name.parent_path() : "runs", ignored)) {
    if (is_folder(path) && edit_distance(name.filename().string(), path.filename().string()) <= 2)
      folders.push_back(path);
  }
  return folders.empty() ? "" : fmt::format(" (the nearest is {})", nearest(name.string(), folders));
}

// The hub names a file's contents in its ETag, and the cache stores them under that name.
std::string blob_name(HttpOutcome& outcome) {
  std::string tag =
      outcome.headers.contains("x-linked-etag") ? outcome.headers["x-linked-etag"] : outcome.headers["etag"];
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

}  // namespace

ModelFiles::ModelFiles(std::string name, Console& console) : name_(std::move(name)), console_(console) {
  if (is_folder(name_)) return;
  if (lowercase(name_).ends_with(".nemo") || lowercase(name_).ends_with(".ckpt")) {
    refuse(
        "{} is NeMo's own file, with pickles in it, which braid never reads. Convert it to a Hugging Face "
        "folder with NeMo's "
        "scripts/checkpoint_converters, or name the Hugging Face model that it was made from",
        name_);
  }
  if (path_exists(name_))
    refuse("{} is a file; name a Hugging Face model folder, with config.json and safetensors", name_);
  const std::vector<std::string> parts = split(name_, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_plain_name)) {
    refuse("there is no folder {}; relative paths start at {}", name_, fs::current_path().string());
  }
  repository_ =
      environment_variable("HF_HUB_CACHE").value_or(hub_home() + "/hub") + "/models--" + join(parts, "--");
  commit_ = read_line_if_there(repository_ + "/refs/main").value_or("");
  if (is_offline()) offline_reason_ = "HF_HUB_OFFLINE is set";
}

std::string ModelFiles::local_path(const std::string& file) const {
  return repository_.empty() ? name_ + "/" + file : repository_ + "/snapshots/" + commit_ + "/" + file;
}

std::string ModelFiles::absence_marker(const std::string& file) const {
  return repository_ + "/.no_exist/" + commit_ + "/" + file;
}

bool ModelFiles::has_locally(const std::string& file) const { return path_exists(local_path(file)); }

std::optional<std::string> ModelFiles::find(const std::string& file) {
  if (!is_plain_name(file))
    refuse("{}: '{}' is not the name of a file in the model's own folder", name_, file);
  if (!has_locally(file) && !repository_.empty() && offline_reason_.empty() &&
      !path_exists(absence_marker(file)))
    fetch(file);
  return has_locally(file) ? std::optional(local_path(file)) : std::nullopt;
}

std::string ModelFiles::require(const std::string& file) {
  if (auto path = find(file)) return *path;
  refuse_missing(file);
}

void ModelFiles::refuse_missing(const std::string& what) const {
  if (repository_.empty()) refuse("the folder {} has no {}", name_, what);
  const std::string absent = name_ + " is not a folder" + hint_at_folder(name_);
  if (!offline_reason_.empty())
    refuse("{}, the Hugging Face cache has no {} for it, and {}", absent, what, offline_reason_);
  refuse("{}, and the Hugging Face hub has no model of that name with {}", absent, what);
}

void ModelFiles::fetch(const std::string& file) {
  std::string endpoint = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  const auto url = [&](const std::string& revision) {
    return fmt::format("{}/{}/resolve/{}/{}", endpoint, name_, revision, file);
  };
  // Some mirrors name the commit and the contents only in answer to HEAD.
  HttpOutcome outcome = download({.url = url(commit_.empty() ? "main" : commit_), .token = hub_token()});
  if (outcome.status == 404) {
    if (commit_.empty()) return;
    make_folders(fs::path(absence_marker(file)).parent_path());
    return write_file(absence_marker(file), "");
  }
  if (outcome.status != 200) {
    offline_reason_ =
        outcome.status == 401 || outcome.status == 403
            ? fmt::format(
                  "the hub denies access ({}): check the name, and for a private or gated model set HF_TOKEN",
                  outcome.error)
            : fmt::format("asking the hub for {} failed: {}", file, outcome.error);
    if (!commit_.empty())
      console_.line(fmt::format("note: only the cached files of {} are used, as {}", name_, offline_reason_));
    return;
  }

  const std::string blob = blob_name(outcome);
  const std::string commit = commit_.empty() ? outcome.headers["x-repo-commit"] : commit_;
  if (!is_plain_name(blob) || !is_plain_name(commit))
    refuse("{} does not answer as a Hugging Face hub does: it gave no ETag or commit", endpoint);
  if (const std::string path = repository_ + "/blobs/" + blob; !path_exists(path)) {
    const RemoveOnExit partial(temporary_name(path));
    const auto show = [&](double fraction) { console_.progress_bar("downloading " + file, fraction); };
    outcome = download({.url = url(commit), .token = hub_token(), .path = partial.path(), .progress = show});
    if (outcome.status != 200) fail("downloading {} of {} failed: {}", file, name_, outcome.error);
    publish(partial.path(), path);
  }
  if (commit_.empty()) {
    commit_ = commit;
    make_folders(repository_ + "/refs");
    write_file(repository_ + "/refs/main", commit_);
  }
  make_folders(fs::path(local_path(file)).parent_path());
  const RemoveOnExit link(temporary_name(local_path(file)));
  fs::create_symlink("../../blobs/" + blob, link.path());
  publish(link.path(), local_path(file));
  console_.line(fmt::format("downloaded {} of {}", file, name_));
}

}  // namespace braid
