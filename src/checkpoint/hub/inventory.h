#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/hub/names.h"

// What the cache that huggingface_hub keeps holds, and taking models out of it.
namespace snug::hub {

struct CachedModel {
  std::string repository;
  std::string folder;
  uint64_t bytes = 0;
  uint64_t unfinished_bytes = 0;       // Of those.
  std::vector<std::string> revisions;  // Branches and tags, and the commits that have none.
  std::vector<std::pair<std::string, uint64_t>> gguf_bytes;  // By tag.
};

std::vector<CachedModel> list_cached_models(const std::string& cache_folder);

// The whole repository, or just one revision's files or a tag's if those are not empty. Files that something
// else still needs stay. Returns the bytes freed. Refuses a model that is being downloaded.
uint64_t remove_cached_model(const std::string& cache_folder, const ModelId& id);

}  // namespace snug::hub
