#include "server/batch/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/byte_size.h"
#include "base/error.h"

namespace snug::server::batch {
namespace {

constexpr uint64_t kBufferBytes = 32 * kKiB;
constexpr uint64_t kWindowBytes = 256 * kKiB;
constexpr uint64_t kMostCachedBytes = kMiB;

[[noreturn]] void fail_to_write(const std::string& path) {
  fail(
      "{}: a temporary file cannot be written: {}. The output's folder needs room for a copy of the input. "
      "Make room, then run the same command again.",
      folder_of(path), describe_errno(errno));
}

}  // namespace

ScratchFile::ScratchFile(const std::string& folder) : path_(join_path(folder, ".snug-XXXXXX")) {
  descriptor_ = Descriptor(mkostemp(path_.data(), O_CLOEXEC));
  if (!descriptor_) fail_to_write(path_);
  writer_.emplace(path_, kWindowBytes, fail_to_write);
  unlink(path_.c_str());
  posix_fadvise(descriptor_.number(), 0, 0, POSIX_FADV_RANDOM);
}

void ScratchFile::append(std::string_view bytes) {
  if (unwritten_.size() + bytes.size() > kBufferBytes) {
    writer_->append(unwritten_);
    unwritten_.clear();
  }
  if (bytes.size() > kBufferBytes) return writer_->append(bytes);
  unwritten_ += bytes;
}

void ScratchFile::read(uint64_t offset_bytes, void* destination, size_t bytes) {
  if (!std::exchange(is_being_read_, true)) writer_->append(std::exchange(unwritten_, {}));
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_.number(), static_cast<char*>(destination) + done, bytes - done,
                              static_cast<off_t>(offset_bytes + done));
    if (got <= 0) fail_to_read(path_);
    done += static_cast<size_t>(got);
  }
  if (size_bytes() <= kMostCachedBytes) return;
  cached_bytes_ += bytes + 4 * kKiB;  // Whole pages are read.
  if (cached_bytes_ < kMostCachedBytes) return;
  drop_pages_before(descriptor_.number(), size_bytes());
  cached_bytes_ = 0;
}

}  // namespace snug::server::batch
