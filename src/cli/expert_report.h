#pragma once

#include "api/model.h"
#include "base/json.h"

namespace snug::cli {

// What one GPU's cache of experts has done so far. Empty if it has none.
std::optional<Json> expert_cache_report(Model& model, Site site);

// The hit rate of all the GPUs, as a paragraph for `snug bench`. Empty if none has such a cache.
std::string expert_cache_text(const Model& model);

}  // namespace snug::cli
