#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/device.h"
#include "backend/cpu/kv_cache.h"
#include "backend/cpu/recurrent_cache.h"
#include "base/arena.h"
#include "graph/description.h"
#include "graph/pass.h"
#include "graph/scratch_layout.h"
#include "plan/plan.h"

namespace snug::cpu {

// Runs one model's operations on the processor. It borrows all its arguments, and takes its scratch and state
// from the arena.
class Executor {
 public:
  Executor(const ModelDescription& model, const ModelPlan& plan, Device& device, WeightSource& weights,
           Arena& arena);

  // A pass, within the plan's pass_rows and logit_rows. Nothing here allocates.
  void begin_pass(std::span<const Segment> segments);
  void begin_stage(const ScratchLayout& layout);
  void run(const Operation& operation);
  [[nodiscard]] Rows rows_of(Value value) const;
  // Makes the stage's result the next one's input.
  void carry(Value result);
  // Call the first for each value that is still needed, then the second.
  void move_logit_rows_first(Value value);
  void keep_first_rows(size_t count) { row_count_ = count; }

 private:
  struct RowNote {
    TokenId token;
    uint32_t position;
    bool needs_logits;
    bool is_long;
  };

  void compute_rotations();
  // The same, with its layer numbered as the cache does.
  template <typename Action>
  [[nodiscard]] Action in_cache(Action action) const {
    action.state.layer = cache_layers_[action.state.kind][action.state.layer];
    return action;
  }

  void run(const Lookup& action, const Operation& operation);
  void run(const Linear& action, const Operation& operation);
  void run(const LinearByHead& action, const Operation& operation);
  void run(const MixtureOfExperts& action, const Operation& operation);
  void run(const Gate& action, const Operation& operation);
  void run(const Cap& action, const Operation& operation);
  void run(const Join& action, const Operation& operation);
  void run(const Convolve& action, const Operation& operation);
  void run(const DeltaRule& action, const Operation& operation);
  void run(const Norm& action, const Operation& operation);
  void run(const Activate& action, const Operation& operation);
  void run(const Add& action, const Operation& operation);
  void run(const Scale& action, const Operation& operation);
  void run(const Select& action, const Operation& operation);
  void run(const RoPE& action, const Operation& operation);
  void run(const KvWrite& action, const Operation& operation);
  void run(const Attend& action, const Operation& operation);

  const ModelDescription& model_;
  const ModelPlan& plan_;
  Device& device_;
  WeightSource& weights_;
  std::vector<std::optional<KvCache>> caches_;  // By kind of state, but for the recurrent one.
  std::optional<RecurrentCache> recurrent_cache_;
  std::vector<std::vector<uint32_t>> cache_layers_;  // By kind and layer. A cache leaves out those on GPUs.
  std::vector<size_t> rotation_offsets_;  // By rope, within a row of rotations_; then the row's size.

  std::span<float> values_;
  std::span<std::byte> staging_;
  std::span<float> rotations_;  // For each row and rope: cosines, then sines.
  std::span<RowNote> notes_;
  std::span<std::byte> mixture_room_;

  // The pass under way.
  std::span<const Segment> segments_;
  const ScratchLayout* layout_ = nullptr;
  size_t row_count_ = 0;
  size_t row_room_ = 0;  // What the stage's values were laid out for.
  bool has_rotations_ = false;
};

}  // namespace snug::cpu
