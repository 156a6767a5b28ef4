#pragma once

#include "backend/cuda/costs/buffers.h"
#include "backend/cuda/costs/matrices.h"

namespace snug::cuda {

struct Lowered;

// The most rows that buffers hold.
struct RowLimits {
  uint32_t rows = 0;
  uint32_t logit_rows = 0;

  [[nodiscard]] uint32_t of(const Buffer& buffer) const;
};

// A staged buffer has whole blocks of tokens: its planes, and then its scales.
uint64_t staged_plane_halves(const Buffer& buffer, RowLimits limits);
uint64_t staged_plane_count(Format format);

// Whether some family of steps does it.
bool can_lower(const Operation::Action& action);

// Fuses the operations of one GPU's runs into steps, and shares scratch out among their buffers. Pure.
Lowered lower(const ModelDescription& model, const Matrices& matrices, const Programs& programs, Site site,
              RowLimits limits, bool has_bf16);

}  // namespace snug::cuda
