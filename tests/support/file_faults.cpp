// Preloaded into braid, it strikes at one of the calls that change a file or folder.
//
// FILE_FAULT="N S" raises signal S before call N, counted from 1. If S is 0 that call fails instead, as on a
// full disk. Either way it first prints "fault", so a run without that word made fewer calls.
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

bool strikes() {
  static std::atomic<long> calls;
  const char* setting = std::getenv("FILE_FAULT");
  char* rest = nullptr;
  if (setting == nullptr || ++calls != std::strtol(setting, &rest, 10)) return false;
  std::fputs("fault\n", stderr);
  const auto signal = static_cast<int>(std::strtol(rest, nullptr, 10));
  if (signal != 0) std::raise(signal);
  errno = ENOSPC;
  return signal == 0;
}

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  return strikes() ? -1 : reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// Each takes the place of the C library's function, under a label because the headers declare that already.
int open_file(const char* path, int flags, mode_t mode) __asm__("open");
ssize_t write_at(int file, const void* bytes, size_t size, off_t offset) __asm__("pwrite");
int sync_file(int file) __asm__("fsync");
int rename_file(const char* from, const char* to) __asm__("rename");
int make_folder(const char* path, mode_t mode) __asm__("mkdir");
int unlink_at(int folder, const char* path, int flags) __asm__("unlinkat");

int open_file(const char* path, int flags, mode_t mode) {
  constexpr int kAccessMode = 3;  // 0 for reading alone
  if ((flags & kAccessMode) != 0 && strikes()) return -1;
  return reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}

ssize_t write_at(int file, const void* bytes, size_t size, off_t offset) {
  return call<ssize_t>("pwrite", file, bytes, size, offset);
}

int sync_file(int file) { return call<int>("fsync", file); }
int rename_file(const char* from, const char* to) { return call<int>("rename", from, to); }
int make_folder(const char* path, mode_t mode) { return call<int>("mkdir", path, mode); }
int unlink_at(int folder, const char* path, int flags) { return call<int>("unlinkat", folder, path, flags); }
