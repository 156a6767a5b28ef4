#pragma once

#include <cstdint>

#include "base/byte_size.h"
#include "graph/description.h"
#include "graph/pass.h"
#include "graph/placement.h"

// The CPU back end's cost table. The planner adds these sizes up, and the back end lays its memory out by
// the same functions, so the two cannot disagree.
namespace snug::cpu_costs {

// A resident matrix is re-laid into strips of 16 rows. A strip is a run of 64-byte steps, and a step holds
// one 32-bit word of each row: one f32, two 16-bit weights, or the next 32 bits of its codes or blocks.
inline constexpr uint32_t kStripRows = 16;
inline constexpr uint32_t kStepBytes = 64;

inline constexpr uint64_t kThreadWorkspaceBytes = 384 * kKiB;

// Sums over quantised weights are scaled in runs of at most this many inputs, and tiles never cut a run.
inline constexpr uint32_t kCodeRunInputs = 128;

// A row of any block format can be cut after this many inputs: at the end of a block and of a word.
inline constexpr uint32_t kBlockPieceInputs = 512;

// A packed strip of bf16 is runs, each a header and some units of 12 bits a weight: see ../packed_run.h.
inline constexpr uint32_t kPackedUnitInputs = 8;
inline constexpr uint32_t kPackedUnitBytes = 3 * kStepBytes;
inline constexpr uint32_t kPackedRunInputs = kBlockPieceInputs;
inline constexpr uint32_t kPackedRunBytes =
    kStepBytes + kPackedRunInputs / kPackedUnitInputs * kPackedUnitBytes;

uint64_t steps_for(const Encoding& encoding, uint64_t inputs);
uint64_t strip_bytes(const Encoding& encoding, uint64_t inputs);
// For `lines` of the weight's lines. Vectors are held as f32.
uint64_t resident_bytes(const Weight& weight, uint32_t lines);

bool can_pack(const Weight& weight);
uint64_t packed_strip_bytes(uint64_t inputs);
// Where `lines` lie, packed or not as the placement says. What packed ones spill lies elsewhere.
uint64_t block_bytes(const Weight& weight, const Placement& placement, uint32_t lines);
// That, and the spill that a plan allows for, which is more than trained weights need.
uint64_t held_bytes(const Weight& weight, const Placement& placement, uint32_t lines);
// What the resident lines would spill if none of their values suited a table.
uint64_t most_spill_bytes(const Weight& weight, const Placement& placement);
// What a product reads of the lines that are on no GPU, from RAM or disk.
uint64_t read_bytes(const Weight& weight, const Placement& placement);

// The distance between rows of a matrix product's input, once staged for the kernel.
uint64_t staged_row_bytes(uint32_t inputs);

// What a pass needs besides weights and state.
struct Scratch {
  uint64_t value_bytes = 0;
  uint64_t staging_bytes = 0;
  uint64_t rotation_bytes = 0;
  uint64_t row_note_bytes = 0;
  uint64_t mixture_bytes = 0;  // Choices of experts, and what passes through one.

  [[nodiscard]] uint64_t arena_bytes() const;
};
inline constexpr uint64_t kRowNoteBytes = 12;

// Walks the graphs once, and then answers for any number of rows.
class ScratchModel {
 public:
  explicit ScratchModel(const ModelDescription& model);
  [[nodiscard]] Scratch for_rows(uint32_t rows, uint32_t logit_rows) const;

 private:
  static void add_stage(const ModelDescription& model, const Graph& stage, Scratch& cost);

  Scratch per_row_;
  Scratch per_logit_row_;
};

}  // namespace snug::cpu_costs
