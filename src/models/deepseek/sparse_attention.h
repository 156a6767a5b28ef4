#pragma once

#include <vector>

#include "checkpoint/config.h"

namespace snug {

// Whether each layer attends to the keys that the layer before it did, and so has no indexer.
std::vector<bool> shared_indexers(const Config& config, uint32_t layers);

}  // namespace snug
