#include "backend/interpreter.h"

#include <utility>

namespace snug {

void Interpreter::interpret(const ModelDescription& model, Part part, const Run& run, const HostValues& ram) {
  const auto enter = [&](uint32_t stage) {
    if (std::exchange(stage_, stage) != stage) begin_stage(stage, ram.room_in(stage));
  };
  const uint32_t rows = ram.rows_at_start(run);
  set_rows(rows);
  for (const StageValue& input : run.inputs) {
    enter(input.stage);
    put(input.value, ram.rows_of(input, rows));
  }
  for (const auto [stage, step] : run.operations) {
    enter(stage);
    const Graph& graph = model.stage(stage);
    this->run(graph.operations()[step]);
    if (step + 1 == graph.operations().size() && stage + 1 < model.stages_of(part).second &&
        graph.result().width > 0)
      carry(graph.result());
  }
  for (const StageValue& output : run.outputs) {
    enter(output.stage);
    get(output.value, ram.rows_of(output, rows));
  }
}

}  // namespace snug
