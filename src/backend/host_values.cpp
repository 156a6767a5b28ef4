#include "backend/host_values.h"

#include <cstring>

namespace snug {

HostValues::HostValues(const ModelDescription& model, std::span<float> memory)
    : memory_(memory), narrowing_stage_(last_stateful_operation(model).stage) {
  for (size_t stage = 0; stage < model.stage_count(); ++stage)
    offsets_.push_back(lay_out_scratch(model.stage(stage)).offsets);
}

void HostValues::begin_pass(uint32_t rows, uint32_t logit_rows) {
  rows_ = rows;
  logit_rows_ = logit_rows;
}

Rows HostValues::rows_of(StageValue value, size_t count) const {
  return {memory_.data() + offsets_[value.stage][value.value.id] * room_in(value.stage), count,
          value.value.width, padded_width(value.value.width)};
}

void HostValues::move_logit_rows_first(StageValue value, std::span<const Segment> segments) const {
  const Rows rows = rows_of(value, rows_);
  size_t end = 0;
  size_t kept = 0;
  for (const Segment& segment : segments) {
    end += segment.tokens.size();
    std::memmove(rows[kept], rows[end - segment.logit_rows],
                 segment.logit_rows * rows.stride * sizeof(float));
    kept += segment.logit_rows;
  }
}

}  // namespace snug
