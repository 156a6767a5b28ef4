#pragma once

#include <cstdint>
#include <string>

namespace snug {

struct CacheRoom {
  uint64_t free_bytes = UINT64_MAX;  // Unless the file system says.
  bool is_in_ram = false;            // tmpfs
};

// How much may be written into a folder. On tmpfs that is no more than the memory limit leaves.
CacheRoom find_cache_room(const std::string& folder);

}  // namespace snug
