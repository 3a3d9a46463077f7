#include "megatron_core/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <random>
#include <vector>

#include "megatron_core/io/read_error.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

std::string reason() { return std::generic_category().message(errno); }

[[noreturn]] void refuse_to_read(const std::string& path) {
  const bool is_missing = errno == ENOENT;
  const std::string message = path.empty() ? "cannot read a file whose name is empty"
                                           : fmt::format("cannot read {}: {}", path, reason());
  if (is_missing) throw InputError(message);
  throw ReadError(message);
}

bool is_temporary_name(const fs::path& path) {
  constexpr std::string_view kMark = ".partial-";
  const std::string ending = path.extension();
  return ending.starts_with(kMark) && ending.size() == kMark.size() + 8 &&
         ending.find_first_not_of("0123456789abcdef", kMark.size()) == std::string::npos;
}

thread_local sigjmp_buf* guarded_copy = nullptr;

// Any other bus error happens again on return, and then has its usual effect.
void on_bus_error(int signal) {
  if (guarded_copy != nullptr) siglongjmp(*guarded_copy, 1);
  std::signal(signal, SIG_DFL);
}

void catch_bus_errors() {
  struct sigaction action{};
  action.sa_handler = on_bus_error;
  action.sa_flags = SA_NODEFER;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

File::File(std::string path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(),
                       O_CLOEXEC | (mode == Mode::Read ? O_RDONLY : O_WRONLY | O_CREAT) |
                           (mode == Mode::Create ? O_TRUNC : 0),
                       0666)) {
  if (descriptor_ >= 0 && mode == Mode::Append) appended_ = size();
  if (descriptor_ >= 0) return;
  if (mode == Mode::Read) refuse_to_read(path_);
  fail("cannot write {}: {}", path_, reason());
}

File::~File() { close(descriptor_); }

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) refuse_to_read(path_);
  return status.st_size;
}

std::string File::read(size_t most) {
  std::string bytes(most, '\0');
  size_t filled = 0;
  while (filled < most) {
    const ssize_t count = ::read(descriptor_, bytes.data() + filled, most - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refuse_to_read(path_);
    if (count > 0) filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

void File::append(std::string_view bytes) {
  write_at(appended_, bytes);
  appended_ += std::ssize(bytes);
}

void File::write_at(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write {}: {}", path_, reason());
    bytes.remove_prefix(count);
    offset += count;
  }
}

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("cannot write {}: {}", path_, reason());
}

void File::truncate(int64_t size) const {
  if (ftruncate(descriptor_, size) != 0) fail("cannot write {}: {}", path_, reason());
}

// A file system without locks gives another error, and is no reason to refuse to run.
bool File::try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const File file(path, File::Mode::Read);
  size_ = file.size();
  if (size_ == 0) return;
  address_ = mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address_ == MAP_FAILED) refuse_to_read(path);
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

void MappedFile::copy(int64_t offset, int64_t size, void* to) const {
  static std::once_flag once;
  std::call_once(once, catch_bus_errors);
  sigjmp_buf escape;
  if (sigsetjmp(escape, 0) != 0) {
    guarded_copy = nullptr;
    refuse("{} has been cut short while it was in use, or cannot be read any more", path_);
  }
  guarded_copy = &escape;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, bytes().data() + offset, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  guarded_copy = nullptr;
}

std::string FollowedFolder::path() const {
  const std::string link = fmt::format("/proc/self/fd/{}", folder_.descriptor());
  std::error_code ignored;
  if (!path_exists(link) || fs::equivalent(link, folder_.path(), ignored)) return folder_.path();
  std::string now = fs::read_symlink(link, ignored);
  if (!fs::equivalent(link, now, ignored))
    fail("the folder {} has been removed while it was in use", folder_.path());
  return now;
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

void make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error.value() == ENOSPC || error.value() == EDQUOT)
    fail("cannot make the folder {}: {}", path, error.message());
  if (error) refuse("cannot make the folder {}: {}", path, error.message());
}

std::string user_cache_folder() {
  if (const auto cache = environment_variable("XDG_CACHE_HOME")) return *cache;
  return environment_variable("HOME").value_or(".") + "/.cache";
}

std::string module_path(const std::string& name) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const std::string installed = folder.parent_path() / "lib/braid" / name;
  return path_exists(installed) ? installed : std::string(folder / name);
}

void publish(const std::string& from, const std::string& to) {
  File(from, File::Mode::Read).sync();
  if (rename(from.c_str(), to.c_str()) != 0) fail("cannot write {}: {}", to, reason());
  File(fs::absolute(to).parent_path(), File::Mode::Read).sync();
}

void publish_folder(const std::string& from, const std::string& to) {
  if (!is_folder(to)) return publish(from, to);
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(from), {}))
    publish(file, to / file.filename());
}

std::string temporary_name(const std::string& path) {
  return fmt::format("{}.partial-{:08x}", path, std::random_device()());
}

// A writer locks its file before the first byte, so a new and empty file may be about to be locked.
void remove_abandoned_files(const std::string& folder) {
  std::error_code ignored;
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder, ignored), {})) {
    if (!is_temporary_name(path) || !fs::is_regular_file(path, ignored)) continue;
    const bool is_new =
        fs::last_write_time(path, ignored) > fs::file_time_type::clock::now() - std::chrono::seconds(1);
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (!(is_new && fs::is_empty(path, ignored)) && flock(descriptor, LOCK_EX | LOCK_NB) == 0)
      fs::remove(path, ignored);
    close(descriptor);
  }
}

void write_file(const std::string& path, std::string_view contents) {
  const RemoveOnExit temporary(temporary_name(path));
  File file(temporary.path(), File::Mode::Create);
  file.try_lock();
  file.append(contents);
  publish(temporary.path(), path);
}

RemoveOnExit::~RemoveOnExit() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace braid
