#pragma once

#include <map>

#include "backend/cuda/costs/dataflow.h"
#include "backend/cuda/costs/lowering.h"
#include "backend/cuda/costs/steps.h"

namespace snug::cuda {

// Turns the nodes of programs into steps, in order. For each operation it calls its family's lower(), which
// reads and defines values and then emits the step that does so.
class Lowerer {
 public:
  using Id = Dataflow::ValueId;
  using Node = Dataflow::Node;

  // What there is of a value.
  struct Held {
    bool is_made = false;
    std::optional<View> floats;
    std::map<Format, BufferId> staged;
    std::optional<Heads> pending;  // Left to the step that writes the cache or prepares the queries.
  };

  Lowerer(const ModelDescription& description, const Matrices& all_matrices, bool gpu_has_bf16)
      : model(description), matrices(all_matrices), has_bf16(gpu_has_bf16) {}

  void add(const Program& program, Site site, uint32_t tower_stage = 0);
  Lowered finish(RowLimits limits) &&;

  // The program, the node and the run under way.
  [[nodiscard]] const Dataflow& flow() const { return *flow_; }
  [[nodiscard]] Id id() const { return id_; }
  [[nodiscard]] const Node& node() const { return flow_->nodes[id_]; }
  [[nodiscard]] Id input(size_t index) const { return node().inputs.at(index); }
  [[nodiscard]] LoweredRun& run() { return result_.runs.back(); }
  [[nodiscard]] Held& held(Id value) { return held_[value]; }

  template <typename Action>
  [[nodiscard]] const Action* action_at(std::optional<Id> id) const {
    return id && flow_->nodes[*id].operation != nullptr
               ? std::get_if<Action>(&flow_->nodes[*id].operation->action)
               : nullptr;
  }

  // Floats, unless only products read it, and all of them alike.
  [[nodiscard]] Format wanted_format(Id value) const;
  // For a kernel that never sees a whole row, and so can neither scale nor pad it.
  [[nodiscard]] Format piecewise_format(Id value) const;
  [[nodiscard]] static View whole(BufferId buffer, uint32_t width) {
    return {buffer, width, 0, width, width};
  }

  // These may emit a step, and so come before those below. Their results must still be given to use().
  View without_gaps(Id value);
  BufferId staged(Id value, Format format);

  // These are for the step that is emitted next, during which no two of their buffers share memory.
  BufferId new_buffer(Format format, uint32_t width, Slots slots = {});
  BufferId define(Id value, Format format);
  BufferId use(BufferId buffer);
  View use(const View& view);
  View read(Id value) { return use(held_[value].floats.value()); }
  std::optional<View> read_if_given(size_t index) {
    return index < node().inputs.size() ? std::optional(read(input(index))) : std::nullopt;
  }
  // If all that happens to the result is that a finished value is added to it, gives that. `result` is then
  // the sum.
  std::optional<View> take_addend(Id& result);

  template <typename Kernel>
  void emit(Kernel kernel) {
    run().steps.push_back({std::move(kernel), node().is_narrow});
    ++now_;
  }

  // So that more can be added to it before it is emitted again.
  void take_back_last_step();

  const ModelDescription& model;
  const Matrices& matrices;
  const bool has_bf16;

 private:
  // When a buffer is written and last read, counted in steps.
  struct Lifetime {
    size_t first = 0;
    size_t last = 0;
  };

  void lower_node();

  Lowered result_;
  std::vector<Lifetime> lifetimes_;  // By buffer, and so in the order in which they start.
  size_t now_ = 0;

  // The program under way.
  std::optional<Dataflow> flow_;
  std::vector<Held> held_;
  Id id_ = 0;
};

}  // namespace snug::cuda
