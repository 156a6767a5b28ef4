#include "checkpoint/shard_index.h"

#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/string_util.h"

namespace snug {

std::vector<std::string> parse_shard_names(std::string_view index_text, std::string_view source) {
  std::set<std::string> names;
  Json::parse(index_text, source, [&](const std::vector<std::string>& path, Json& value) {
    if (path.size() != 2 || path[0] != "weight_map") return true;
    const std::string name = value.is_string() ? value.string() : "";
    if (name.empty() || name.size() > 1024 || name.starts_with('/') || name.find('\0') != std::string::npos ||
        ("/" + name + "/").find("/../") != std::string::npos) {
      refuse("{}: the shard '{}' has no usable name, or lies outside the model's folder. Correct the index.",
             source, printable(name));
    }
    names.insert(name);
    if (names.size() > kMostShards)
      refuse("{}: it names more than {} shards. Check that it is the right file.", source, kMostShards);
    return true;
  });
  if (names.empty()) refuse("{}: it has no 'weight_map' that names the shards. Get the file again.", source);
  return {names.begin(), names.end()};
}

}  // namespace snug
