#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "checkpoint/model_path.h"

namespace snug {

// $SNUG_CACHE, else $XDG_CACHE_HOME/snug, else ~/.cache/snug.
std::string find_cache_folder();

// The folder in the cache that holds the model in a gzipped tar archive, which is unpacked unless that has
// been done for this very file. `path.rest` may name a folder or weights in the archive. An empty code/
// stands for the archive's own.
//
// The folder is always whole: the process may die at any instant, and others may be doing the same. It takes
// at most 4 MiB of memory, cached pages included, beyond the list of members.
std::string unpack_model(const PathThroughFile& path, const std::string& cache_folder, Reporter& reporter);

// What the cache holds for one archive.
struct UnpackedModel {
  std::string name;  // The archive's, and a hash of its path.
  std::string folder;
  uint64_t bytes = 0;
};

std::vector<UnpackedModel> list_unpacked_models(const std::string& cache_folder);
// Refuses one that is being unpacked.
void remove_unpacked_model(const UnpackedModel& model);

}  // namespace snug
