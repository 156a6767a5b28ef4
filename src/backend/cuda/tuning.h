#pragma once

#include <array>

#include "backend/cuda/device.h"

namespace snug::cuda {

// A graph is recorded for passes of up to each of these numbers of rows, and one for the rest.
inline constexpr std::array<uint32_t, 6> kRowClasses = {8, 16, 32, 64, 128, 256};

// Which kernels one GPU runs. Nothing here changes an answer's bits but `has_bf16`.
struct Tuning {
  // Heeds SNUG_CUDA_PATH and SNUG_CUDA_TILES, and refuses a value that is not valid.
  explicit Tuning(const Properties& device);

  [[nodiscard]] Tiling tiling_for(uint32_t rows) const;

  bool has_bf16;
  bool overlaps_launches;
  uint32_t multiprocessors;
  std::array<Tiling, kRowClasses.size() + 1> tilings;
};

}  // namespace snug::cuda
