#pragma once

#include <array>
#include <optional>
#include <vector>

#include "plan/route.h"

namespace snug {

// Stages are numbered as ModelDescription::stage() does.
struct OperationId {
  uint32_t stage = 0;
  uint32_t step = 0;

  auto operator<=>(const OperationId&) const = default;
};

struct StageValue {
  uint32_t stage = 0;
  Value value;
};

// Operations that one back end executes in a row. After a stage's last, it makes the result the next stage's
// input. Values stay where they were made, and go to other sites by way of RAM.
struct Run {
  uint32_t index = 0;  // In its program.
  Site site = kHost;
  std::vector<OperationId> operations;
  std::vector<StageValue> inputs;   // Taken from RAM first.
  std::vector<StageValue> outputs;  // Put in RAM last.

  // After the last attention no token looks at another, so only the rows that need logits go on.
  bool is_narrow = false;  // From its start.
  std::optional<OperationId> narrows_after;
  std::vector<StageValue> narrowed;  // The values that are live there.
  bool narrows_in_ram = false;       // Then that is its end, and the dispatcher does it.
};

// One pass. Its logits end at the last run's site: in RAM, unless that back end finishes passes.
struct Program {
  Part part = Part::decoder;
  std::vector<Run> runs;
};

// The last operation of the decoder that reads another token's state.
OperationId last_stateful_operation(const ModelDescription& model);

// Every program that a model's passes can need. Pure. A back end that finishes passes gets one for each part.
class Programs {
 public:
  Programs(const ModelDescription& model, const GpuPlan& plan);

  [[nodiscard]] const Program& for_pass(Part part, size_t rows, size_t logit_rows) const;
  [[nodiscard]] const Program& for_tower(size_t stage, size_t rows) const;

 private:
  uint32_t stream_from_rows_;
  bool always_narrows_;
  // By part, and then by whether it narrows, streams before that and streams after it. Some are empty.
  std::array<std::array<Program, 8>, 3> programs_;
  std::vector<std::array<Program, 2>> tower_programs_;  // By stage, and then by whether it streams.
};

}  // namespace snug
