#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/device.h"
#include "backend/cpu/kv_cache.h"
#include "backend/cpu/recurrent_cache.h"
#include "backend/interpreter.h"
#include "base/arena.h"
#include "graph/description.h"
#include "graph/pass.h"
#include "graph/scratch_layout.h"
#include "plan/plan.h"

namespace snug::cpu {

class ExpertForecast;

// Runs one model's operations on the processor. It borrows all its arguments, and takes its scratch and state
// from the arena.
class Executor final : public Backend, private Interpreter {
 public:
  Executor(const ModelDescription& model, const ModelPlan& plan, Device& device, WeightSource& weights,
           const HostValues& values, Arena& arena);

  void begin_pass(const Pass& pass) override;
  void execute(const Run& run, const HostValues& ram) override { interpret(model_, part_, run, ram); }

 private:
  struct RowNote {
    TokenId token;
    uint32_t position;
    bool is_long;
  };

  void begin_stage(uint32_t stage, uint32_t /*room_rows*/) override { stage_index_ = stage; }
  void set_rows(uint32_t rows) override { row_count_ = rows; }
  void run(const Operation& operation) override;
  void carry(Value result) override;
  [[nodiscard]] Rows rows_of(Value value) const { return values_.rows_of({stage_index_, value}, row_count_); }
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
  void run(const MixStreams& action, const Operation& operation);
  void run(const WeighStreams& action, const Operation& operation);
  void run(const Adapt& action, const Operation& operation);
  void run(const Gate& action, const Operation& operation);
  void run(const Cap& action, const Operation& operation);
  void run(const Join& action, const Operation& operation);
  void run(const Convolve& action, const Operation& operation);
  void run(const DeltaRule& action, const Operation& operation);
  void run(const SelectiveScan& action, const Operation& operation);
  void run(const Affine& action, const Operation& operation);
  void run(const ScaleByPosition& action, const Operation& operation);
  void run(const Norm& action, const Operation& operation);
  void run(const Activate& action, const Operation& operation);
  void run(const Add& action, const Operation& operation);
  void run(const Scale& action, const Operation& operation);
  void run(const Select& action, const Operation& operation);
  void run(const RoPE& action, const Operation& operation);
  void run(const KvWrite& action, const Operation& operation);
  void run(const Attend& action, const Operation& operation);
  void run(const Clamp& action, const Operation& operation);
  void run(const PatchPixels& action, const Operation& operation);
  void run(const PatchPositions& action, const Operation& operation);
  void run(const WritePatches& action, const Operation& operation);
  void run(const ReadPatches& action, const Operation& operation);
  void run(const WriteFeatures& action, const Operation& operation);
  void run(const ReadFeatures& action, const Operation& operation);
  void run(const Compress& action, const Operation& operation);
  void run(const ChooseKeys& action, const Operation& operation);
  void run(const AttendSparsely& action, const Operation& operation);
  void run(const LookupNgrams& action, const Operation& operation);
  void run(const RootOfDot& action, const Operation& operation);
  static void run(const AllGather& /*action*/, const Operation& /*operation*/) {
    abort_on_bug("only GPUs run shards", __FILE__, __LINE__);
  }
  [[nodiscard]] SparseLayer sparse_layer(StateSlot slot) const;

  const ModelDescription& model_;
  const ModelPlan& plan_;
  Device& device_;
  WeightSource& weights_;
  std::vector<std::optional<KvCache>> caches_;  // By kind of state, but for the recurrent one.
  std::optional<RecurrentCache> recurrent_cache_;
  std::vector<std::vector<uint32_t>> cache_layers_;  // By kind and layer. A cache leaves out those on GPUs.
  std::vector<size_t> rotation_offsets_;  // By rope, within a row of rotations_; then the row's size.

  const HostValues& values_;
  std::span<std::byte> staging_;
  std::span<float> rotations_;  // For each row and rope: cosines, then sines.
  std::span<RowNote> notes_;
  std::span<std::byte> mixture_room_;
  std::shared_ptr<ExpertForecast> forecast_;  // Null unless experts can be read early.

  // The pass under way.
  std::span<const Segment> segments_;
  Part part_ = Part::decoder;
  uint32_t stage_index_ = 0;
  size_t row_count_ = 0;
  bool has_rotations_ = false;
  Rows features_;
};

}  // namespace snug::cpu
