#include "base/disk.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/arithmetic.h"

namespace snug {

bool make_folders(const std::string& path) {
  if (is_folder(path)) return true;
  const std::string parent = folder_of(path);
  return parent != path && make_folders(parent) && (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST);
}

void remove_tree(const std::string& path) {
  constexpr int kMostOpenFolders = 16;
  const auto remove_one = [](const char* found, const struct stat*, int, FTW*) {
    std::remove(found);
    return 0;
  };
  nftw(path.c_str(), remove_one, kMostOpenFolders, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

std::optional<Descriptor> try_lock(const std::string& path) {
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock && flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return lock;
}

// From the start each time: a page that was busy, or part of a larger folio, is caught by a later call.
void drop_pages_before(int descriptor, uint64_t end_bytes) {
  if (end_bytes > 0) posix_fadvise(descriptor, 0, static_cast<off_t>(end_bytes), POSIX_FADV_DONTNEED);
}

void move_cache_window(int descriptor, uint64_t position_bytes) {
  constexpr off_t kAheadBytes = 768 << 10;
  posix_fadvise(descriptor, static_cast<off_t>(position_bytes), kAheadBytes, POSIX_FADV_WILLNEED);
  drop_pages_before(descriptor, position_bytes);
}

UncachedWriter::UncachedWriter(std::string path, uint64_t window_bytes, FailToWrite fail_to_write)
    : path_(std::move(path)),
      window_bytes_(window_bytes),
      fail_to_write_(fail_to_write),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  struct stat status{};
  if (!descriptor_ || fstat(descriptor_.number(), &status) != 0) fail_to_write_(path_);
  size_bytes_ = static_cast<uint64_t>(status.st_size);
  sent_bytes_ = round_down(size_bytes_, window_bytes_);
}

void UncachedWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_.number(), bytes.data(), bytes.size(), static_cast<off_t>(size_bytes_));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write_(path_);
    bytes.remove_prefix(static_cast<size_t>(written));
    size_bytes_ += static_cast<uint64_t>(written);
  }
  while (size_bytes_ - sent_bytes_ >= window_bytes_) write_back();
}

void UncachedWriter::clear() {
  if (ftruncate(descriptor_.number(), 0) != 0) fail_to_write_(path_);
  size_bytes_ = sent_bytes_ = 0;
}

void UncachedWriter::write_back() {
  // Waits for the previous window, and starts this one.
  const int number = descriptor_.number();
  if (sync_file_range(number, 0, static_cast<off_t>(sent_bytes_ + window_bytes_),
                      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) != 0 &&
      (errno == EIO || errno == ENOSPC || fdatasync(number) != 0)) {  // Some sandboxes lack the first call.
    fail_to_write_(path_);
  }
  drop_pages_before(number, sent_bytes_);
  sent_bytes_ += window_bytes_;
}

void UncachedWriter::finish() {
  if (fdatasync(descriptor_.number()) != 0 && errno != EINVAL) fail_to_write_(path_);
  posix_fadvise(descriptor_.number(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace snug
