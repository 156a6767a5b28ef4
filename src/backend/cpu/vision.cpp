// The processor's form of the operations on images.

#include <algorithm>
#include <cmath>

#include "backend/cpu/executor.h"
#include "backend/cpu/tile_view.h"
#include "graph/image_geometry.h"

namespace snug::cpu {
namespace {

constexpr size_t kChannels = 3;

// A row of a table, and how much of it a patch gets.
struct Tap {
  uint32_t line = 0;
  float share = 0;
};

// The two nearest of `side` points, where those and `count` points both span the same line.
std::array<Tap, 2> stretch(uint32_t index, uint32_t count, uint32_t side) {
  const float place = static_cast<float>(index * (side - 1)) / static_cast<float>(std::max(count - 1, 1U));
  const float share = place - std::floor(place);
  const uint32_t lower = std::min(static_cast<uint32_t>(place), side - 1);
  return {{{lower, 1 - share}, {std::min(lower + 1, side - 1), share}}};
}

std::array<Tap, 4> taps_of(const PatchPositions& action, const PatchGrid& grid, uint32_t patch) {
  const auto [row, column] = grid.place_of_patch(patch);
  switch (action.form) {
    case PatchPositions::Table::square:
      return {{{row * action.side + column, 1}}};
    case PatchPositions::Table::by_axis:
      return {{{column, 1}, {action.side + row, 1}}};
    case PatchPositions::Table::axes_in_turns:
      return {{{2 * column, 1}, {2 * row + 1, 1}}};
    case PatchPositions::Table::stretched:
      break;
  }
  std::array<Tap, 4> taps;
  Tap* next = taps.data();
  for (const Tap down : stretch(row, grid.patch_rows(), action.side)) {
    for (const Tap across : stretch(column, grid.patch_columns(), action.side))
      *next++ = {down.line * action.side + across.line, down.share * across.share};
  }
  return taps;
}

void add_to(float* sum, const float* addend, size_t count) {
  std::transform(sum, sum + count, addend, sum, std::plus());
}

}  // namespace

void Executor::run(const Clamp& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  const float least = *weights_.vector(action.least);
  const float most = *weights_.vector(action.most);
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    std::transform(x[row], x[row] + x.width, out[row],
                   [&](float value) { return std::min(std::max(value, least), most); });
  });
}

void Executor::run(const PatchPixels& action, const Operation& operation) {
  const Image& image = *segments_[0].tower_image;
  const PatchGrid grid(*model_.vision, image);
  const Rows out = rows_of(operation.output);
  const size_t side = model_.vision->patch_side;
  const size_t pixels = side * side;
  device_.for_each_row(out.count, out.width, [&](size_t row) {
    const PatchGrid::Place place = grid.place_of_patch(notes_[row].position);
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      const size_t from =
          (place.row * side + pixel / side) * image.width + place.column * side + pixel % side;
      for (size_t channel = 0; channel < kChannels; ++channel) {
        const auto byte = static_cast<float>(image.rgb[from * kChannels + channel]);
        const float value =
            (byte - image.mean[channel]) / image.deviation[channel] * action.factor + action.offset;
        for (size_t plane = channel * action.frames; plane < (channel + 1) * action.frames; ++plane)
          out[row][action.channels_last ? pixel * kChannels + channel : plane * pixels + pixel] = value;
      }
    }
  });
}

void Executor::run(const PatchPositions& action, const Operation& operation) {
  const PatchGrid grid(*model_.vision, *segments_[0].tower_image);
  const Rows out = rows_of(operation.output);
  SNUG_CHECK(out.stride * sizeof(float) <= cpu_costs::kThreadWorkspaceBytes);
  auto* const line = reinterpret_cast<float*>(device_.workspace(0));
  for (size_t row = 0; row < out.count; ++row) {
    std::fill_n(out[row], out.width, 0);
    for (const Tap tap : taps_of(action, grid, notes_[row].position)) {
      if (tap.share == 0) continue;
      TileView(model_.weights[action.table], weights_.line(action.table, tap.line)).read_row(line);
      for (size_t column = 0; column < out.width; ++column) out[row][column] += tap.share * line[column];
    }
  }
}

void Executor::run(const WritePatches& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  float* const kept = caches_[action.state.kind]->patch_rows() + action.first_column;
  const size_t stride = model_.states[action.state.kind].patch_floats;
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    std::copy_n(x[row], x.width, kept + notes_[row].position * stride);
  });
}

void Executor::run(const ReadPatches& action, const Operation& operation) {
  const Rows out = rows_of(operation.output);
  const float* const kept = caches_[action.state.kind]->patch_rows() + action.first_column;
  const size_t stride = model_.states[action.state.kind].patch_floats;
  const VisionTower& tower = *model_.vision;
  const size_t patches = tower.stages[stage_index_].has_token_rows ? tower.patches_per_token() : 1;
  const size_t width = action.averages ? out.width : out.width / patches;
  device_.for_each_row(out.count, patches * width, [&](size_t row) {
    for (size_t patch = 0; patch < patches; ++patch) {
      const float* const from = kept + (notes_[row].position * patches + patch) * stride;
      if (action.averages && patch > 0) {
        add_to(out[row], from, width);
      } else {
        std::copy_n(from, width, out[row] + patch * width);
      }
    }
    for (size_t column = 0; action.averages && column < width; ++column)
      out[row][column] /= static_cast<float>(patches);
  });
}

void Executor::run(const WriteFeatures& action, const Operation& operation) {
  const PatchGrid grid(*model_.vision, *segments_[0].tower_image);
  const Rows x = rows_of(operation.inputs[0]);
  for (size_t row = 0; row < x.count; ++row)
    std::copy_n(x[row], x.width, features_[grid.order_in_prompt(notes_[row].position)] + action.first_column);
}

void Executor::run(const ReadFeatures& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  if (out.data != x.data) std::copy_n(x.data, x.count * x.stride, out.data);
  for_each_image_run(segments_, out.count, [&](size_t first_row, size_t first_token, size_t count) {
    for (size_t index = 0; index < count; ++index) {
      const float* const from = features_[first_token + index] + action.first_column;
      if (action.adds) {
        add_to(out[first_row + index], from, out.width);
      } else {
        std::copy_n(from, out.width, out[first_row + index]);
      }
    }
  });
}

}  // namespace snug::cpu
