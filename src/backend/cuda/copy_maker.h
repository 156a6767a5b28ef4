#pragma once

#include "backend/cuda/residence.h"

namespace snug::cuda {

// Rounds a draft's copies from the true matrices, where the GPU can read those. The checkpoint is then read
// only once, and may be a quantised one. Borrows its arguments.
class CopyMaker {
 public:
  CopyMaker(Device& device, const Residence& residence);

  // Otherwise it is loaded from the file, like any other.
  [[nodiscard]] bool makes(const FusedMatrix& matrix) const;
  // Fills its planes, once the true matrices have been loaded. Does not wait.
  void make(const FusedMatrix& copy, const Matrix& planes);

 private:
  void make_band(const FusedMatrix& copy, const Matrix& planes, uint32_t band_number);

  Device& device_;
  const Residence& home_;
  std::vector<uint32_t> originals_;  // By weight. kNone for any but the copies that it makes.
};

}  // namespace snug::cuda
