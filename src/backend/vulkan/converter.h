#pragma once

#include <cstddef>
#include <vector>

#include "backend/accelerator.h"
#include "backend/cpu/held_tile.h"
#include "backend/cpu/tile_view.h"
#include "backend/vulkan/costs/costs.h"

namespace snug::gpu {

// The weights showed that the plan trusted the config too far.
inline WiderThanPlanned misplaced_trust(const std::string& message, ggml_costs::Trust deserved) {
  return {message, std::make_shared<ggml_costs::Table>(deserved)};
}

// For a matrix that is to become blocks: its inputs, sorted by group. Empty if they are in that order.
// Throws WiderThanPlanned if the companions do not allow that form.
std::vector<int32_t> sort_inputs(const Weight& matrix, ggml_costs::Form form,
                                 const cpu::Companions& companions);

// Turns tiles of one matrix, as the file or the processor has them, into ggml's rows. Borrows its arguments.
class Converter {
 public:
  // `order` is from sort_inputs(). Allocates only if that is not empty.
  Converter(cpu::Device& host, const Weight& matrix, ggml_costs::Form form, const cpu::Companions& companions,
            const std::vector<int32_t>& order = {});

  // Writes the tile's part of some rows, which start on a strip. `to` is for the first of `outputs`, and each
  // of its rows holds `inputs`: the tile's own or, if they are sorted, all. Both count from the matrix's
  // first.
  void convert(const Tile& tile, cpu::Range outputs, cpu::Range inputs, std::byte* to) const;

 private:
  struct Workspace;

  // `words` is a row's part of a strip. The row at `to` leaves out the matrix's first `skipped_inputs`.
  void convert_codes(const std::byte* words, size_t output, cpu::Range inputs, size_t skipped_inputs,
                     Workspace& workspace, std::byte* to) const;
  // To a row of a block format whose scales lie outside. Its bytes are the workspace's codes.
  void apply_scales(size_t output, cpu::Range inputs, Workspace& workspace, std::byte* to) const;
  void write_header(float scale, float zero, std::byte* block) const;

  cpu::Device& host_;
  const Weight& matrix_;
  ggml_costs::Form form_;
  const cpu::Companions& companions_;
  bool is_ordered_;
  std::vector<uint32_t> columns_;  // By input: where it goes, if they are sorted.
};

}  // namespace snug::gpu
