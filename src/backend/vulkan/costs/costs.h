#pragma once

#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "plan/gpu_plan.h"

// What things take under ggml, which serves Vulkan and also has a CUDA variant. The back end lays its memory
// out by these same functions.
namespace snug::ggml_costs {

inline constexpr uint64_t kAlignmentBytes = 256;
constexpr uint64_t aligned(uint64_t bytes) { return round_up(bytes, kAlignmentBytes); }
constexpr uint64_t float_bytes(uint64_t rows, uint64_t width) {
  return aligned(rows * width * sizeof(float));
}

// How a GPU holds a matrix: in an encoding that ggml has too.
using Form = const Encoding*;
// Of Q4_0, Q4_1 and Q8_0, which grouped codes become.
inline constexpr uint32_t kBlockInputs = 32;
constexpr bool is_blocks(Form form) { return form->blocks != nullptr; }

// What may be taken on the config's word. The weights themselves can prove it wrong while they load.
enum class Trust {
  nothing,      // Codes are widened to f16.
  even_groups,  // Sorted by group, each block of inputs lies in one group.
  symmetry,     // And, where the config says so, every zero is the middle code.
};
Form form_of(const Weight& matrix, Trust trust);
// A streamed matrix is converted a tile at a time, so its inputs cannot be sorted.
Form streamed_form(const Weight& matrix, bool is_ordered);

uint64_t row_bytes(Form form, uint64_t inputs);
uint64_t matrix_bytes(Form form, uint64_t outputs, uint64_t inputs);
// Blocks need the inputs in the order of their groups, and so a list of them.
bool may_be_permuted(const Weight& matrix, Form form);
// Vectors are held as f32, and companions go into their matrix.
uint64_t weight_bytes(const Weight& weight, Trust trust);
// A matrix that is multiplied by head is held once for each use, widened, as [head][output][input].
Form by_head_form(const Weight& matrix);
uint64_t by_head_bytes(const Weight& matrix, const LinearByHead& action);
// A mixture's matrices of one sort lie one after another, so they must have one form. The first
// expert's count for their whole stacks.
inline constexpr WeightId Expert::* kExpertMatrices[] = {&Expert::gate, &Expert::up, &Expert::down};
// Uploads take whole strips of the processor's layout.
uint64_t smallest_upload_bytes(const Weight& matrix, Form form);

// One kind of state as a GPU holds it: for each layer, an array of cells for keys and one for values. A
// latent kind has only the first. A recurrent kind has one array too, but of pages, and no cells.
struct Cells {
  uint32_t count = 0;
  bool flash_attention = false;
  bool has_bias_table = false;
  Form form = &kF32;
  uint32_t array_count = 2;
  uint64_t array_bytes = 0;
  uint64_t recurrent_page_bytes = 0;
  uint64_t patch_bytes = 0;  // A tower's rows.

  // Attention reads a multiple of this many.
  [[nodiscard]] uint32_t unit() const { return flash_attention ? 256 : 16; }
  // CUDA's flash kernel reads whole tiles of a mask's rows.
  [[nodiscard]] uint64_t mask_bytes(uint64_t rows) const {
    return round_up(rows, flash_attention ? 64 : 1) * count * sizeof(uint16_t);
  }
  bool operator==(const Cells&) const = default;
};
// For passes of up to so many rows. The host's pools are no larger, since its passes are no longer.
std::vector<Cells> lay_out_cells(const ModelDescription& model, const Workload& workload, uint32_t rows);

// Without flash attention, scores are made for this many queries at a time.
inline constexpr uint32_t kScoreRows = 64;

// Values are laid out for a multiple of four rows, which aligns them all.
constexpr uint64_t row_room(uint64_t rows) { return round_up(rows, 4); }

// Lists with a number for each row. A row's position is in one of `short` and `long`, and the other has 0.
enum class RowNumber { token, short_position, long_position, position, image_row, image_column };
inline constexpr size_t kMostRowNumberLists = 6;
inline size_t row_number_lists(const ModelDescription& model) {
  return kMostRowNumberLists - (model.vision ? 0 : 2);
}
// A rope that has axes has a list of frequencies for each.
inline constexpr size_t kAxes = 3;

struct Pass {
  uint32_t rows = 0;
  uint32_t logit_rows = 0;
  Trust trust = Trust::symmetry;
  bool streams = false;
  bool has_experts = false;  // Whether any experts may be on a GPU.
  uint32_t sequences = 1;
};

// What a pass needs on each GPU besides weights and state.
struct Scratch {
  uint64_t value_bytes = 0;
  uint64_t temporary_bytes = 0;  // Within one operation.
  uint64_t input_bytes = 0;      // Tokens, positions, cells, masks and small constants.

  [[nodiscard]] uint64_t total_bytes() const { return value_bytes + temporary_bytes + input_bytes; }
  bool operator==(const Scratch&) const = default;
};
Scratch scratch_for(const ModelDescription& model, const std::vector<Cells>& cells, const Pass& pass);

// What ggml allocates unasked for converted operands.
uint64_t pool_bytes(const ModelDescription& model, const std::vector<Cells>& cells, const Pass& pass,
                    GpuApi api, GpuKind gpu_kind);
// What the driver takes of a GPU's memory by being started at all, and once its kernels are loaded.
uint64_t bare_context_bytes(GpuApi api, GpuKind kind);
uint64_t context_bytes(GpuApi api, GpuKind kind);

// The RAM that all transfers to and from one GPU pass through.
uint64_t staging_bytes(const ModelDescription& model, const std::vector<Cells>& cells, uint32_t rows);

// All that, as the planner asks for it.
class Table final : public GpuCosts {
 public:
  explicit Table(Trust trust = Trust::symmetry) : trust_(trust) {}
  // Of a plan that was made with one.
  static const Table& of(const GpuPlan& plan) { return static_cast<const Table&>(*plan.costs); }

  [[nodiscard]] Trust trust() const { return trust_; }
  [[nodiscard]] Pass pass_of(const GpuPlan& plan) const;

  [[nodiscard]] Traits traits() const override { return {.takes_parts = true, .operation_seconds = 10e-6}; }
  [[nodiscard]] std::vector<uint64_t> bytes_by_weight(const ModelDescription& model) const override;
  [[nodiscard]] std::vector<uint64_t> layer_state_bytes(const ModelDescription& model,
                                                        const Workload& workload,
                                                        uint32_t rows) const override;
  void add_buffers(const ModelDescription& model, std::span<const GpuBudget> gpus,
                   GpuPlan& plan) const override;
  [[nodiscard]] bool has_operation(const Operation::Action& action) const override;
  [[nodiscard]] bool takes_experts(const ModelDescription& model, const Mixture& mixture) const override;
  [[nodiscard]] uint64_t slice_bytes(const Weight& head, uint32_t rows) const override;
  [[nodiscard]] Sending sending(const Weight& matrix) const override;
  [[nodiscard]] uint64_t gather_bytes(const Weight& matrix) const override;
  [[nodiscard]] std::string weights_note(const ModelDescription& model, const GpuPlan& plan,
                                         Site site) const override;
  [[nodiscard]] std::string cache_note(const ModelDescription& model, const GpuPlan& plan,
                                       Site site) const override;

 private:
  Trust trust_;
};

}  // namespace snug::ggml_costs
