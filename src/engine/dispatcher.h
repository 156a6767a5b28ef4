#pragma once

#include <span>
#include <vector>

#include "backend/accelerator.h"
#include "backend/cpu/executor.h"

namespace snug {

// Walks a model's graphs. It gives each operation to the processor or the GPU that the plan's route names,
// and moves values between them by way of RAM. Borrows all its arguments.
class Dispatcher {
 public:
  // `gpus` is by site, and null for one that is not used.
  Dispatcher(const ModelDescription& model, const ModelPlan& plan, cpu::Executor& host,
             std::span<gpu::Accelerator* const> gpus, WeightSource& weights);

  // One pass, within the plan's pass_rows and logit_rows. Allocates nothing.
  Logits forward(std::span<const Segment> segments);
  // The same for the draft copy, with a row for each segment.
  Logits draft(std::span<const Segment> segments);
  // The same for the encoder. Each segment is a whole prompt.
  void encode(std::span<const Segment> segments);

 private:
  struct Whereabouts {
    Site maker = kHost;
    Site copy = kHost;  // The last other GPU that it was sent to.
    bool is_in_ram = false;
  };

  void begin_pass(std::span<const Segment> segments);
  Logits take_logits(const Graph& head);
  // From one operation on.
  void prefetch(size_t first_stage, size_t first_step, size_t end_stage, const Operation* last);
  [[nodiscard]] bool pauses_prefetching(const Operation& operation) const;
  void run_stages(size_t first, size_t end);
  void run(const Operation& operation, Site site);
  void run_sliced_head(const Operation& operation);
  void bring(Value value, Site site);
  void carry(Value result);
  void keep_logit_rows(size_t stage_index, size_t operation_index);

  const ModelDescription& model_;
  const ModelPlan& plan_;
  cpu::Executor& host_;
  std::span<gpu::Accelerator* const> gpus_;
  std::vector<gpu::Accelerator*> used_gpus_;
  WeightSource& weights_;
  std::vector<ScratchLayout> layouts_;  // By stage.
  Route plain_route_;
  Route streaming_route_;
  // After this, no token looks at another, so only the rows that need logits go on.
  const Operation* last_stateful_ = nullptr;

  // The pass under way.
  std::vector<Whereabouts> values_;
  size_t row_count_ = 0;
  size_t logit_count_ = 0;
};

}  // namespace snug
