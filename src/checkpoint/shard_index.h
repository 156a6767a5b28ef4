#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

inline constexpr uint64_t kMostIndexBytes = uint64_t{32} << 20;
inline constexpr size_t kMostShards = 4096;

// The files that an index names, sorted, each once. Nothing else is taken from it: their own headers say what
// they hold. Refuses a name that leads out of the model's folder.
std::vector<std::string> parse_shard_names(std::string_view index_text, std::string_view source);

}  // namespace snug
