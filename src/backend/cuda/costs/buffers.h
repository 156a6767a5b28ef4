#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "backend/cuda/kernels/arguments.h"
#include "graph/description.h"

// What steps are written in. Each family of steps has a header that lists them, and declares a lower() for
// each operation that it can do.
namespace snug::cuda {

class Lowerer;

using BufferId = uint32_t;

// For grouped products, each row is copied for so many of a stack's members. See kernels/experts.h.
struct Slots {
  uint32_t copies = 1;
  uint32_t members = 0;  // 0 for plain rows.
};

// Rows that pass from one step to others.
struct Buffer {
  Format format = Format::floats;
  uint32_t width = 0;
  bool is_narrow = false;  // It has only the logit rows.
  Slots slots;
  uint32_t slot = 0;  // Of scratch memory, which buffers share if they are never needed at once.
};

// `width` columns of a buffer of floats: from `first` on, `count` of every `period`.
struct View {
  BufferId buffer = 0;
  uint32_t width = 0;
  uint32_t first = 0;
  uint32_t count = 0;
  uint32_t period = 0;

  [[nodiscard]] bool has_gaps() const { return count < width; }
};

}  // namespace snug::cuda
