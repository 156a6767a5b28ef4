// Preloaded, it makes calls on some files go wrong, and prints "fault" on stderr when it first does.
//
//   FAULT_FOLDER  only files below this are touched
//   FAULT_CALLS   "read": open, stat, read and pread. "write": all that changes a file or a folder
//   FAULT_KIND    "error" (EIO), "full" (ENOSPC), "interrupted", "short", "kill" or "hang";
//                 "no-direct" refuses direct reads, and "no-direct-flag" the flag that asks for them
//   FAULT_AT      the first such call to go wrong, counted from 1 over all threads
//   FAULT_LASTS   if set, so do all later ones; or for "interrupted", every other one
//   FAULT_SWITCH  if set, a file that must exist for anything to go wrong

#undef _FORTIFY_SOURCE  // It would define these functions itself.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

using Kinds = std::initializer_list<std::string_view>;

std::string_view setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool kind_is(std::string_view kind) { return setting("FAULT_KIND") == kind; }

bool is_switched_on() {
  return setting("FAULT_SWITCH").empty() || access(std::getenv("FAULT_SWITCH"), F_OK) == 0;
}

std::string path_of(int descriptor) {
  std::string path(PATH_MAX, '\0');
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  path.resize(std::max<ssize_t>(readlink(link.c_str(), path.data(), path.size()), 0));
  return path;
}

// Whether this call, which is one of `calls` and can meet `kinds` of fault, is to go wrong. If so, sets
// errno.
bool strikes(std::string_view calls, std::string_view path, Kinds kinds) {
  static std::atomic<long> count = 0;
  if (calls != setting("FAULT_CALLS") || !path.starts_with(setting("FAULT_FOLDER")) ||
      std::ranges::none_of(kinds, kind_is) || !is_switched_on())
    return false;
  const long late = ++count - std::strtol(std::string(setting("FAULT_AT")).c_str(), nullptr, 10);
  if (late < 0 || (late > 0 && setting("FAULT_LASTS").empty()) || (late % 2 == 1 && kind_is("interrupted")))
    return false;
  if (late == 0) std::fputs("fault\n", stderr);
  if (kind_is("kill")) raise(SIGKILL);
  while (kind_is("hang") && is_switched_on()) usleep(10'000);
  errno = kind_is("error") ? EIO : kind_is("full") ? ENOSPC : kind_is("interrupted") ? EINTR : EINVAL;
  return !kind_is("hang");
}

bool change_fails(std::string_view path) { return strikes("write", path, {"error", "full", "kill"}); }

template <typename Transfer>
ssize_t transfer(std::string_view calls, int descriptor, size_t bytes, const Transfer& real) {
  if (!strikes(calls, path_of(descriptor), {"error", "full", "interrupted", "short", "kill", "hang"}))
    return real(bytes);
  if (!kind_is("short")) return -1;
  // A direct read is served whole, and only said to be short.
  const bool is_direct = (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0;
  const ssize_t done = real(is_direct ? bytes : (bytes + 1) / 2);
  return is_direct && done > 0 ? (done + 1) / 2 : done;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return (creates ? change_fails(path) : strikes("read", path, {"error"})) ? -1
                                                                           : REAL(open)(path, flags, mode);
}

int fcntl(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const long value = va_arg(rest, long);
  va_end(rest);
  const bool asks_direct = command == F_SETFL && (value & O_DIRECT) != 0;
  if (asks_direct && strikes("read", path_of(descriptor), {"no-direct-flag"})) return -1;
  return REAL(fcntl)(descriptor, command, value);
}

int stat(const char* path, struct stat* status) {
  return strikes("read", path, {"error"}) ? -1 : REAL(stat)(path, status);
}

ssize_t read(int descriptor, void* to, size_t bytes) {
  return transfer("read", descriptor, bytes, [&](size_t count) { return REAL(read)(descriptor, to, count); });
}

ssize_t pread(int descriptor, void* to, size_t bytes, off_t at) {
  if ((fcntl(descriptor, F_GETFL) & O_DIRECT) != 0 && strikes("read", path_of(descriptor), {"no-direct"}))
    return -1;
  return transfer("read", descriptor, bytes,
                  [&](size_t count) { return REAL(pread)(descriptor, to, count, at); });
}

ssize_t write(int descriptor, const void* from, size_t bytes) {
  return transfer("write", descriptor, bytes,
                  [&](size_t count) { return REAL(write)(descriptor, from, count); });
}

ssize_t pwrite(int descriptor, const void* from, size_t bytes, off_t at) {
  return transfer("write", descriptor, bytes,
                  [&](size_t count) { return REAL(pwrite)(descriptor, from, count, at); });
}

int fdatasync(int descriptor) { return change_fails(path_of(descriptor)) ? -1 : REAL(fdatasync)(descriptor); }

int mkdir(const char* path, mode_t mode) { return change_fails(path) ? -1 : REAL(mkdir)(path, mode); }

int rename(const char* from, const char* to) { return change_fails(to) ? -1 : REAL(rename)(from, to); }

int link(const char* from, const char* to) { return change_fails(to) ? -1 : REAL(link)(from, to); }

int symlink(const char* target, const char* path) {
  return change_fails(path) ? -1 : REAL(symlink)(target, path);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
