#pragma once

#include <functional>

#include "backend/cuda/courier.h"
#include "backend/cuda/kernels/code_kernels.h"

namespace snug::cuda {

// Sends one quantised matrix's tensors, and has kernels lay them out. Borrows its arguments.
class CodeLoader {
 public:
  // The planes must have been cleared. If the groups are not in the order that the config led to expect, the
  // matrix's form changes; its size does not.
  CodeLoader(Device& device, Courier& courier, const Residence& residence, WeightSource& source,
             FusedMatrix& matrix, const Matrix& planes);

  // In the order in which the constructor and load() read them.
  static void prefetch(const ModelDescription& model, const FusedMatrix& matrix, WeightSource& source);
  // All the bands of that weight. It reports the bytes that it has read.
  void load(WeightId id, const std::function<void(uint64_t)>& report);

 private:
  [[nodiscard]] std::vector<uint32_t> groups_of_inputs(const Weight& weight) const;
  void load_lists();
  void load_scales(WeightId id);
  void load_companion(WeightId id, WeightId companion, CompanionArguments arguments, const std::byte* nested);
  void load_codes(WeightId id, std::span<const Work> works, const std::function<void(uint64_t)>& report);
  void load_lines(WeightId id, const Tile& tile, std::span<const Work> works);
  template <typename Arguments>
  void launch_for_bands(WeightId id, const Kernel<Arguments>& kernel, Arguments arguments, uint32_t across);

  Device& device_;
  Courier& courier_;
  const ModelDescription& model_;
  WeightSource& source_;
  FusedMatrix& matrix_;
  const Matrix& planes_;
  std::byte* transfer_;
};

}  // namespace snug::cuda
