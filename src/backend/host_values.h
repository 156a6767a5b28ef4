#pragma once

#include <span>
#include <vector>

#include "graph/pass.h"
#include "graph/scratch_layout.h"
#include "plan/program.h"

namespace snug {

// Where a pass's values lie in RAM: those that the processor works on, and those that go between sites.
// Borrows the memory.
class HostValues {
 public:
  HostValues(const ModelDescription& model, std::span<float> memory);

  void begin_pass(uint32_t rows, uint32_t logit_rows);
  [[nodiscard]] uint32_t rows_at_start(const Run& run) const { return run.is_narrow ? logit_rows_ : rows_; }
  [[nodiscard]] uint32_t rows_at_end(const Run& run) const {
    return run.narrows_after && !run.narrows_in_ram ? logit_rows_ : rows_at_start(run);
  }
  // The rows that a stage starts with, and is laid out for.
  [[nodiscard]] uint32_t room_in(uint32_t stage) const {
    return stage > narrowing_stage_ ? logit_rows_ : rows_;
  }
  [[nodiscard]] Rows rows_of(StageValue value, size_t count) const;

  void move_logit_rows_first(StageValue value, std::span<const Segment> segments) const;

 private:
  std::span<float> memory_;
  std::vector<std::vector<uint64_t>> offsets_;  // By stage. See ScratchLayout.
  uint32_t narrowing_stage_;
  uint32_t rows_ = 0;
  uint32_t logit_rows_ = 0;
};

}  // namespace snug
