#include "api/planning/packing_overrun.h"

#include <fmt/core.h>

namespace snug {

void add_overrun(const WeightStore::Overrun& overrun, ModelPlan& placed, Plan& plan, Reporter& reporter) {
  placed.resident_bytes += overrun.reserve_bytes;
  placed.spill_reserve_bytes -= overrun.reserve_bytes;
  plan.peak_bytes += overrun.reserve_bytes;
  placed.resident_weight_bytes -= overrun.dropped_bytes;
  placed.packed_weight_bytes -= overrun.dropped_bytes;
  const bool slows = overrun.dropped_bytes > placed.streamed_bytes_per_pass / 20;
  placed.streamed_bytes_per_pass += overrun.dropped_bytes_per_pass;
  if (slows) {
    reporter.warn(fmt::format(
        "some weights pack badly, so {} more of them stream from disk than planned. The answer is the same; "
        "more RAM would make it faster.",
        format_byte_size(overrun.dropped_bytes)));
  } else if (overrun.reserve_bytes > placed.resident_bytes / 100) {
    reporter.note(fmt::format("RAM    {} more, inside the budget, for weights that pack badly",
                              format_byte_size(overrun.reserve_bytes)));
  }
}

}  // namespace snug
