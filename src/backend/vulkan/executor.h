#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backend/accelerator.h"
#include "backend/cpu/tile_view.h"
#include "backend/driver.h"
#include "backend/interpreter.h"
#include "backend/vulkan/costs/costs.h"
#include "backend/vulkan/tape.h"
#include "base/error.h"
#include "graph/adapters.h"
#include "graph/scratch_layout.h"

namespace snug::gpu {

ggml_type type_of(ggml_costs::Form form);

// Lowers a model's operations to ggml. Values lie as they do on the processor, but with no padding.
class Executor final : public Accelerator, private Interpreter {
 public:
  Executor(ggml_backend_dev_t device, FoundGpu gpu, const ModelDescription& model, GpuPlan plan, Site site);

  Refusals find_refusals() override;
  bool allocate() override;
  bool rehearse() override;
  void load(cpu::Device& host, WeightSource& weights, std::span<std::byte> gather,
            Reporter& reporter) override;
  uint64_t peak_bytes() override;
  double measure_pass_seconds(uint32_t rows) override;

  void begin_pass(const Pass& pass) override;
  void execute(const Run& run, const HostValues& ram) override;
  void end_pass() override { finish(); }

 private:
  struct HeldWeight {
    Address address;
    std::optional<Address> order;  // Of its inputs, if they had to be sorted.
  };

  // One kind of state, and what the pass under way has told the device about it.
  struct Cache {
    std::vector<Address> keys;  // By layer. For a recurrent kind, the pages.
    std::vector<Address> values;
    Address zero_page;
    Address row_cells;
    Address mask;
    Address buckets;
    Address patches;

    bool has_row_cells = false;
    bool has_mask = false;
    std::optional<uint32_t> masks_bias;
    uint32_t first_cell = 0;  // Attention reads only from the first cell in use to the last.
    uint32_t seen_cells = 0;
    // A tower's passes mostly have the same mask: so many rows that all see so many patches.
    size_t masked_rows = 0;
    uint32_t masked_patches = 0;
  };

  struct HeldByHead {
    LinearByHead action;
    Address address;
  };

  struct RopeDivisors {
    Address usual;
    Address when_long;
    Address by_axis[ggml_costs::kAxes];
  };

  // executor.cpp. Operations are queued, and run no later than when a value is asked for or the pass ends.
  void begin_stage(uint32_t stage, uint32_t room_rows) override;
  void set_rows(uint32_t rows) override;
  // A Linear whose matrix is not here streams it. A sliced head's result has only this GPU's columns.
  void run(const Operation& operation) override;
  void carry(Value result) override;
  void put(Value value, const Rows& from) override;
  void get(Value value, const Rows& to) override;
  // Starts what is queued, and does not wait for it.
  void submit();
  [[nodiscard]] bool is_sliced_head(const Operation& operation) const;
  void lay_out_weights();
  void lay_out_scratch_and_state();
  [[nodiscard]] bool has_slice_of(WeightId weight) const;
  // Those of a matrix's rows that are here, or will stream.
  [[nodiscard]] cpu::Range outputs_of(WeightId matrix) const;
  [[nodiscard]] Address address_of(Value value) const;
  ggml_tensor* tensor_of(Value value);
  ggml_tensor* vector_of(WeightId weight);
  // Of each `period` columns, `count` from `first` on. It is not recorded.
  ggml_tensor* selected(ggml_tensor* x, Select columns);
  // Records the last step of an operation.
  void define(Value value, ggml_tensor* operation);
  // Room that lasts until the next operation.
  Address take_temporary(uint64_t bytes);
  void finish();
  void make_room_on_tape();
  // Calls fill(segment, position) for each row, and sends what that returns.
  template <typename Number, typename Fill>
  void write_for_each_row(Address to, const Fill& fill);

  // operations.cpp
  // A token beyond the last is one that an adapter has added, and its row is replaced afterwards.
  ggml_tensor* row_numbers(ggml_costs::RowNumber list, TokenId last_token = UINT32_MAX);
  ggml_tensor* activated(Activation activation, ggml_tensor* x, ggml_tensor* factors);
  void run(const Lookup& action, const Operation& operation);
  void run(const Norm& action, const Operation& operation);
  void run(const Activate& action, const Operation& operation);
  void run(const Gate& action, const Operation& operation);
  void run(const Cap& action, const Operation& operation);
  void run(const Join& action, const Operation& operation);
  void run(const Add& action, const Operation& operation);
  void run(const Scale& action, const Operation& operation);
  void run(const Select& action, const Operation& operation);
  void run(const RoPE& action, const Operation& operation);
  void run(const Affine& action, const Operation& operation);
  // The plan leaves to the processor what Table::has_operation() does not list.
  template <typename Action>
  void run(const Action& /*action*/, const Operation& /*operation*/) {
    abort_on_bug("an operation was routed to a GPU that lacks it", __FILE__, __LINE__);
  }

  // linear.cpp
  void run(const Linear& action, const Operation& operation);
  ggml_tensor* multiply(ggml_tensor* matrix, ggml_tensor* x, Address result);
  ggml_tensor* levelled(ggml_tensor* x, Address result, Address levels);
  ggml_tensor* sorted(ggml_tensor* x, Address order);
  void stream(WeightId id, Address x, Address result);

  // adapters.cpp
  void run(const Adapt& action, const Operation& operation);
  void apply_change(const Change& change, const Operation& operation, cpu::Range rows);
  void load_adapters(std::set<WeightId>& loaded);

  // linear_by_head.cpp
  void run(const LinearByHead& action, const Operation& operation);
  void load_by_head(const HeldByHead& held);

  // experts.cpp
  void run(const MixtureOfExperts& action, const Operation& operation);
  void choose_experts(const Routing& routing, Value scores, Address experts, Address shares);
  void mixture_of_experts(const Mixture& mixture, const Operation& operation, Address experts,
                          Address shares);

  // recurrence.cpp
  void run(const Convolve& action, const Operation& operation);
  void run(const DeltaRule& action, const Operation& operation);
  // kNoPage is one of zeros.
  [[nodiscard]] Address page_of(StateSlot slot, uint32_t page) const;
  class Delta;

  // attention.cpp
  void run(const KvWrite& action, const Operation& operation);
  void run(const Attend& action, const Operation& operation);
  void write_mask(const Attend& action);
  ggml_tensor* cells_of(StateSlot slot, const std::vector<Address>& arrays);
  // Both as [head width, heads, cells].
  std::pair<ggml_tensor*, ggml_tensor*> keys_and_values_of(StateSlot slot);
  void attend_in_chunks(const Attend& action, const Operation& operation, float max_bias);

  // vision.cpp
  void run(const Clamp& action, const Operation& operation);
  void run(const WritePatches& action, const Operation& operation);
  void run(const ReadPatches& action, const Operation& operation);
  void run(const ReadFeatures& action, const Operation& operation);
  // Makes its output what its first input is.
  void pass_on(const Operation& operation);
  // Some columns of what a tower keeps for the pass's rows.
  ggml_tensor* patches_of(StateSlot slot, size_t first_column, size_t width, size_t patches_per_row);

  // start_up.cpp
  // Calls after_stage(index) for each stage, of a made-up pass with a full cache.
  template <typename AfterStage>
  void run_made_up_pass(uint32_t rows, Part part, const AfterStage& after_stage);
  template <typename AfterStage>
  void run_extreme_passes(const AfterStage& after_stage);
  // The same for each stage of a tower, with the largest image.
  template <typename AfterStage>
  void run_made_up_tower(const AfterStage& after_stage);
  // The operations that are this GPU's.
  void run_own_part(size_t stage, const std::vector<Site>& sites);
  void load_vectors();
  void load_matrix(WeightId id, std::span<std::byte> gather);

  ggml_backend_dev_t device_;
  FoundGpu gpu_;
  const ModelDescription& model_;
  GpuPlan plan_;
  Site site_;
  ggml_costs::Trust trust_;
  std::vector<ggml_costs::Cells> cells_;  // By kind of state.
  ggml_costs::Scratch scratch_;
  Memory memory_;
  Tape tape_;
  uint64_t peak_bytes_ = 0;
  // Null until the weights are loaded.
  cpu::Device* host_ = nullptr;
  WeightSource* source_ = nullptr;

  std::vector<ScratchLayout> layouts_;  // By stage.
  std::vector<HeldWeight> weights_;
  std::map<std::pair<WeightId, uint32_t>, HeldByHead> by_head_;  // By matrix and first row.
  std::vector<Cache> caches_;                                    // By kind of state.
  std::vector<RopeDivisors> rope_divisors_;                      // By rope.
  std::vector<Address> bias_tables_;                             // By position bias.
  Address values_;
  Address temporaries_;
  Address stream_buffer_;
  Address row_numbers_[ggml_costs::kMostRowNumberLists];
  std::set<size_t> refused_mixtures_;

  // The pass under way.
  std::span<const Segment> segments_;
  Rows features_;
  bool has_image_rows_ = false;
  bool has_row_numbers_[ggml_costs::kMostRowNumberLists] = {};
  Part part_ = Part::decoder;
  size_t stage_ = 0;
  size_t row_count_ = 0;
  size_t row_room_ = 0;
  uint64_t temporary_bytes_ = 0;
  std::vector<ggml_tensor*> tensors_;  // By value: the step on the tape that makes it, if there is one.
};

template <typename Number, typename Fill>
void Executor::write_for_each_row(Address to, const Fill& fill) {
  if (tape_.is_dry()) return;
  auto* next = reinterpret_cast<Number*>(memory_.staging().data());
  for (const Segment& segment : segments_) {
    for (uint32_t i = 0; i < segment.tokens.size(); ++i)
      *next++ = static_cast<Number>(fill(segment, segment.first_position + i));
  }
  memory_.write_staged(to, row_count_ * sizeof(Number));
}

}  // namespace snug::gpu
