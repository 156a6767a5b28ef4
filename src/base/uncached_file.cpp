#include "base/uncached_file.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace snug {

// Counts a thread as waiting for the disk.
class UncachedFile::Wait {
 public:
  explicit Wait(const UncachedFile& file) : file_(file) {
    const std::lock_guard lock(file_.mutex_);
    if (file_.waiting_++ == 0) file_.since_progress_ = {};
  }
  ~Wait() {
    const std::lock_guard lock(file_.mutex_);
    --file_.waiting_;
    file_.since_progress_ = {};
  }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

 private:
  const UncachedFile& file_;
};

UncachedFile::UncachedFile(const StampedPath& seen) : file_(seen.path, seen.part), watch_(file_, seen.stamp) {
  require_unchanged();
  fcntl(file_.descriptor(), F_SETFL, O_DIRECT);
}

void UncachedFile::require_unchanged() const {
  if (!watch_.was_written()) return;
  fail(
      "{}: the file changed while in use, so its weights may be a mixture. Start snug again. To replace a "
      "model that is in use, write a new file and rename it.",
      file_.path());
}

const std::byte* UncachedFile::read(uint64_t offset_bytes, uint64_t bytes,
                                    std::span<std::byte> buffer) const {
  try {
    return read_blocks({offset_bytes, bytes}, buffer);
  } catch (const Error&) {
    const std::lock_guard lock(mutex_);
    failed_ = {offset_bytes, bytes};
    throw;
  }
}

const std::byte* UncachedFile::read_blocks(Range range, std::span<std::byte> buffer) const {
  const Wait wait(*this);
  // Blocks are those of the whole file, of which this may be a part.
  const uint64_t real_offset_bytes = file_.start_bytes() + range.offset_bytes;
  const uint64_t lead_bytes = real_offset_bytes % kBlockBytes;
  const uint64_t widened_bytes = round_up(lead_bytes + range.bytes, kBlockBytes);
  SNUG_CHECK(widened_bytes <= buffer.size());
  file_.read_widened(range.offset_bytes, range.bytes, buffer.data(), lead_bytes,
                     widened_bytes - lead_bytes - range.bytes);
  if ((fcntl(file_.descriptor(), F_GETFL) & O_DIRECT) == 0) {
    posix_fadvise(file_.descriptor(), static_cast<off_t>(real_offset_bytes - lead_bytes),
                  static_cast<off_t>(widened_bytes), POSIX_FADV_DONTNEED);
  }
  require_unchanged();
  return buffer.data() + lead_bytes;
}

void UncachedFile::check() const {
  const Wait wait(*this);
  require_unchanged();
  std::unique_lock lock(mutex_);
  alignas(kBlockBytes) std::array<std::byte, buffer_bytes(kBlockBytes)> buffer{};
  while (failed_.bytes > 0) {
    const Range block{failed_.offset_bytes, std::min(failed_.bytes, kBlockBytes)};
    lock.unlock();
    read_blocks(block, buffer);
    lock.lock();
    if (failed_.offset_bytes == block.offset_bytes)
      failed_ = {block.offset_bytes + block.bytes, failed_.bytes - std::min(failed_.bytes, block.bytes)};
  }
}

double UncachedFile::stalled_seconds() const {
  const std::lock_guard lock(mutex_);
  return waiting_ > 0 ? since_progress_.seconds() : 0;
}

}  // namespace snug
