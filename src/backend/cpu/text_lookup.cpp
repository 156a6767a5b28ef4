#include "backend/cpu/text_lookup.h"

#include <algorithm>

#include "backend/cpu/tile_view.h"
#include "base/error.h"

namespace snug::cpu {

void look_up_by_text(const Lookup& action, const Weight& table, std::span<const Segment> segments,
                     WeightSource& weights, const Rows& out) {
  size_t row = 0;
  uint32_t last_line = UINT32_MAX;
  for (const Segment& segment : segments) {
    uint32_t counted = action.padding_token;
    for (uint32_t index = 0; index < segment.tokens.size(); ++index, ++row) {
      uint32_t line = index >= segment.second_text_start && table.outputs > 1 ? 1 : 0;
      if (action.key == Lookup::Key::after_padding)
        line = segment.tokens[index] == action.padding_token ? action.padding_token : ++counted;
      SNUG_CHECK(line < table.outputs);
      // The table may be on disk.
      if (line == last_line) {
        std::copy_n(out[row - 1], out.width, out[row]);
      } else {
        TileView(table, weights.line(action.table, line)).read_row(out[row]);
      }
      last_line = line;
    }
  }
}

}  // namespace snug::cpu
