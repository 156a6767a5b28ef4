#include "checkpoint/cache_room.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/byte_size.h"
#include "hardware/machine.h"

namespace snug {

CacheRoom find_cache_room(const std::string& folder) {
  struct statfs disk{};
  // Some network file systems report no blocks at all.
  if (statfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return {};
  const uint64_t free_bytes = disk.f_bavail * static_cast<uint64_t>(disk.f_frsize);
  if (disk.f_type != TMPFS_MAGIC) return {free_bytes};
  constexpr uint64_t kWritersBytes = 24 * kMiB;  // The program, and a download's buffers.
  const uint64_t ram_bytes = find_free_memory().default_budget_bytes();
  return {std::min(free_bytes, ram_bytes - std::min(ram_bytes, kWritersBytes)), true};
}

}  // namespace snug
