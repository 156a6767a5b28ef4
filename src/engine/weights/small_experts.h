#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/uncached_file.h"
#include "graph/description.h"
#include "graph/placement.h"

namespace snug {

// A mixture may have tens of thousands of small weights, and a read for each would take far longer than their
// bytes do. This reads the resident ones that lie close together in a file many at a time, and gives `take`
// each one's bytes. Each is one tile. The rest, and all those of a model with few weights, are left out.
void read_small_experts(const ModelDescription& model, std::span<const Placement> placements,
                        std::span<const std::unique_ptr<const BlockSource>> files,
                        const std::function<void(WeightId, const std::byte*)>& take);

}  // namespace snug
