#pragma once

#include "backend/cpu/held_tile.h"
#include "backend/cpu/tile_view.h"

// The scales and zeros of a matrix whose lines are rows, turned so that a vector holds those of one strip.
namespace snug::cpu {

// For the strip that starts at `first_output`: 16 floats for each of the groups, `stride` floats apart.
void spread_scales(const Kernels& kernels, const Weight& matrix, const Companions& companions,
                   size_t first_output, Range groups, float* table, size_t stride);

// After each 16 that spread_scales() wrote, 16 of -scale * zero.
void spread_offsets(const Weight& matrix, const Companions& companions, size_t first_output, Range groups,
                    float* table, size_t stride);

// Sets the product's `blocks`, and its scales if they lie outside. `table` has room for 16 floats for each
// block.
void prepare_blocks(const Kernels& kernels, const Weight& matrix, const Companions& companions,
                    size_t first_output, Range inputs, float* table, BlockProduct& product);

}  // namespace snug::cpu
