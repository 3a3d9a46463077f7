#include "megatron_core/hub/model_files.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <thread>

#include "megatron_core/hub/blob_check.h"
#include "megatron_core/hub/environment.h"
#include "megatron_core/hub/http.h"
#include "megatron_core/hub/nvidia_checkpoints.h"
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

bool is_plain_path(std::string_view path) { return std::ranges::all_of(split(path, '/'), is_plain_name); }

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Writes what only saves a later request. A cache may be read-only, as a shared one often is.
void remember(const std::string& path, std::string_view contents) {
  try {
    make_folders(fs::path(path).parent_path());
    write_file(path, contents);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the next run asks the hub again
  }
}

std::optional<std::string> read_line_if_there(const std::string& path) {
  return path_exists(path) ? std::optional<std::string>(trim(read_text(path, kSmallFile))) : std::nullopt;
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
  hub_name_ = name_.substr(0, name_.find('@'));
  if (hub_name_ != name_) revision_ = name_.substr(hub_name_.size() + 1);
  if (std::ranges::count(hub_name_, '/') > 1 || !is_plain_path(hub_name_) || !is_plain_path(revision_))
    refuse("there is no folder {}; relative paths start at {}", name_, fs::current_path().string());
  repository_ = hub::cache_folder() + "/models--" + replace_all(hub_name_, "/", "--");
  commit_ =
      is_commit(revision_) ? revision_ : read_line_if_there(repository_ + "/refs/" + revision_).value_or("");
  if (const auto variable = hub::offline_variable()) offline_reason_ = *variable + " is set";
}

std::string ModelFiles::local_path(const std::string& file) const {
  return repository_.empty() ? name_ + "/" + file : repository_ + "/snapshots/" + commit_ + "/" + file;
}

std::string ModelFiles::absence_marker(const std::string& file) const {
  return repository_ + "/.no_exist/" + commit_ + "/" + file;
}

std::string ModelFiles::likely_absence_marker(const std::string& file) const {
  return repository_ + "/.not_found/" + commit_ + "/" + file;
}

bool ModelFiles::has_locally(const std::string& file) const { return path_exists(local_path(file)); }

std::vector<std::string> ModelFiles::local_files_in(const std::string& folder) const {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(local_path(folder), ignored)) {
    if (is_plain_name(path.filename().string())) names.push_back(path.filename());
  }
  return names;
}

std::optional<std::string> ModelFiles::find(const std::string& file) {
  if (!is_plain_path(file))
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
  if (repository_.empty()) {
    refuse_nvidia_checkpoint(name_);
    refuse("the folder {} has no {}", name_, what);
  }
  if (!offline_reason_.empty()) refuse_uncached(what, offline_reason_);
  refuse("{} is not a folder{}, and the Hugging Face hub has no model of that name with {}", name_,
         hint_at_folder(name_), what);
}

void ModelFiles::refuse_uncached(const std::string& what, const std::string& reason) const {
  refuse("{} is not a folder{}, the Hugging Face cache has no {} for it, and {}", name_,
         hint_at_folder(name_), what, reason);
}

Download ModelFiles::request_for(const std::string& file, const std::string& revision) const {
  const auto wait = [this, file](const std::string& error, int64_t seconds) {
    console_.line(
        fmt::format("note: asking the hub for {} failed ({}); trying again in {} s", file, error, seconds));
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
  };
  return {.url = fmt::format("{}/{}/resolve/{}/{}", hub::endpoint(), hub_name_,
                             replace_all(revision, "/", "%2F"), file),
          .token = hub::token(),
          .timeout_s = hub::headers_timeout(),
          .wait = wait};
}

void ModelFiles::settle_commit(const std::string& commit) {
  if (!commit_.empty()) return;
  commit_ = commit;
  remember(repository_ + "/refs/" + revision_, commit_);
}

// Only the hub's own error code shows that a commit lacks a file for good. A bare 404 may be a proxy's, so it
// is asked about again, and stands only for as long as no answer comes.
void ModelFiles::take_absence(const std::string& file, HttpOutcome& outcome) {
  const std::string& code = outcome.headers["x-error-code"];
  if (code == "RevisionNotFound")
    refuse("the Hugging Face hub has no revision '{}' of {}", revision_, hub_name_);
  if (const std::string& commit = outcome.headers["x-repo-commit"];
      code == "EntryNotFound" && is_plain_name(commit)) {
    settle_commit(commit);
    remember(absence_marker(file), "");
  } else if (!commit_.empty() && has_locally("") && !path_exists(likely_absence_marker(file))) {
    remember(likely_absence_marker(file), "");
  }
}

// A model that went on without a file that it may have, such as its chat template, would be another model.
void ModelFiles::refuse_unanswered(const std::string& file, HttpOutcome& outcome) const {
  const bool is_denied = outcome.status == 401 || outcome.status == 403;
  const std::string reason =
      outcome.headers["x-error-code"] == "GatedRepo"
          ? "the model is gated: accept its terms on the hub, and set HF_TOKEN"
      : is_denied
          ? fmt::format(
                "the hub denies access ({}): check the name, and for a private or gated model set HF_TOKEN",
                outcome.error)
          : fmt::format("asking the hub for {} failed: {}", file, outcome.error);
  if (commit_.empty() || !has_locally("")) refuse_uncached(file, reason);
  refuse(
      "it is not known whether {} has {}, which is not cached: {}. Try again when the hub answers, or if the "
      "cache has all of the model's files, set HF_HUB_OFFLINE=1",
      name_, file, reason);
}

void ModelFiles::fetch(const std::string& file) {
  // Some mirrors name the commit and the contents only in answer to HEAD.
  Download request = request_for(file, commit_.empty() ? revision_ : commit_);
  const bool is_likely_absent = !commit_.empty() && path_exists(likely_absence_marker(file));
  request.tries_again = !is_likely_absent;
  HttpOutcome outcome = download(request);
  if (outcome.status == 404) return take_absence(file, outcome);
  if (outcome.status != 200 && is_likely_absent) return;
  if (outcome.status != 200) refuse_unanswered(file, outcome);

  const std::string blob = blob_name(outcome);
  const std::string commit = commit_.empty() ? outcome.headers["x-repo-commit"] : commit_;
  if (!is_plain_name(blob) || !is_plain_name(commit))
    refuse("{} does not answer as a Hugging Face hub does: it gave no ETag or commit", hub::endpoint());
  const fs::path path = repository_ + "/blobs/" + blob;
  if (!path_exists(path) || !hub::has_contents_named(path, blob)) {
    const RemoveOnExit partial(temporary_name(path));
    request = request_for(file, commit);
    request.path = partial.path();
    request.size = parse_integer(outcome.headers["x-linked-size"]).value_or(outcome.length);
    request.timeout_s = hub::download_timeout();
    request.progress = [&](double fraction) { console_.progress_bar("downloading " + file, fraction); };
    outcome = download(request);
    if (outcome.status != 200) fail("downloading {} of {} failed: {}", file, name_, outcome.error);
    if (!hub::has_contents_named(partial.path(), blob)) {
      fail("the download of {} of {} differs from its hash, {}, and is not kept; try again, or check {}",
           file, name_, blob, hub::endpoint());
    }
    publish(partial.path(), path);
  }
  settle_commit(commit);
  const fs::path folder = fs::path(local_path(file)).parent_path();
  make_folders(folder);
  const RemoveOnExit link(temporary_name(local_path(file)));
  fs::create_symlink(path.lexically_relative(folder), link.path());
  publish(link.path(), local_path(file));
  console_.line(fmt::format("downloaded {} of {}", file, name_));
}

}  // namespace braid
