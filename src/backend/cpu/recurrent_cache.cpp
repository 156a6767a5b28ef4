#include "backend/cpu/recurrent_cache.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/costs/state_costs.h"
#include "backend/cpu/scalars.h"
#include "backend/cpu/tile_view.h"
#include "graph/scratch_layout.h"

namespace snug::cpu {
namespace {

// For each segment and each of `parts`: body(segment, its first row, part, thread).
template <typename Body>
void for_each_part(Device& device, std::span<const Segment> segments, size_t parts, const Body& body) {
  device.pool().for_each(segments.size() * parts, [&](size_t item, size_t thread) {
    size_t first_row = 0;
    for (const Segment& earlier : segments.first(item / parts)) first_row += earlier.tokens.size();
    body(segments[item / parts], first_row, item % parts, thread);
  });
}

// From null, zeros.
void copy_state(const float* from, size_t count, float* to) {
  if (from == nullptr) {
    std::fill_n(to, count, 0.0F);
  } else if (from != to) {
    std::copy_n(from, count, to);
  }
}

void scale_to_length(const float* from, size_t count, float length, float* to) {
  float squares = 0;
  for (size_t i = 0; i < count; ++i) squares += from[i] * from[i];
  const float factor = length / std::sqrt(squares + 1e-6F);
  for (size_t i = 0; i < count; ++i) to[i] = from[i] * factor;
}

void scale_floats(float* values, size_t count, float factor) {
  for (size_t i = 0; i < count; ++i) values[i] *= factor;
}

// One too strong to leave anything could make the products subnormal, and slow.
float decay_of(float exponent) { return exponent < -40 ? 0 : std::exp(exponent); }

}  // namespace

RecurrentCache::RecurrentCache(const StateKind& kind, uint32_t page_count, Arena& arena)
    : kind_(kind),
      memory_(arena.take<float>(state_costs::pool_bytes(kind, CacheType::f32, page_count) / sizeof(float))) {}

float* RecurrentCache::floats_of(uint32_t page, uint32_t layer, size_t first) const {
  if (page == kNoPage) return nullptr;
  return memory_.data() + (size_t{page} * kind_.layer_count + layer) * kind_.recurrent_floats + first;
}

void RecurrentCache::convolve(Device& device, const Convolve& action, const float* weights,
                              std::span<const Segment> segments, const Rows& x, const Rows& out) const {
  const size_t kept = size_t{action.taps - 1} * action.dilation;
  const size_t columns_each = padded_width(ceil_div(x.width, device.pool().thread_count()));
  const size_t part_columns =
      std::min(std::clamp<size_t>(columns_each, 128, 1024),
               cpu_costs::kThreadWorkspaceBytes / sizeof(float) / std::max<size_t>(kept, 1));
  for_each_part(
      device, segments, ceil_div(x.width, part_columns),
      [&](const Segment& segment, size_t first_row, size_t part, size_t thread) {
        const Range columns = piece(part, part_columns, x.width);
        const Recurrence& pages = segment.recurrence;
        const auto kept_row = [&](uint32_t page, size_t row) {
          return floats_of(page, action.state.layer, action.first_float + row * x.width + columns.first);
        };
        auto* const history = reinterpret_cast<float*>(device.workspace(thread));
        for (size_t row = 0; row < kept; ++row)
          copy_state(kept_row(pages.from_page, row), columns.count, history + row * part_columns);
        // Counted from the oldest that was kept.
        const auto input = [&](size_t row) {
          return row < kept ? history + row * part_columns : x[first_row + row - kept] + columns.first;
        };

        for (size_t token = 0; token < segment.tokens.size(); ++token) {
          float* const sums = out[first_row + token] + columns.first;
          std::fill_n(sums, columns.count, 0.0F);
          for (size_t tap = 0; tap < action.taps; ++tap) {
            const float* const row = input(token + tap * action.dilation);
            const float* const factors = weights + columns.first * action.taps + tap;
            for (size_t i = 0; i < columns.count; ++i) sums[i] += row[i] * factors[i * action.taps];
          }
        }
        for (size_t row = 0; row < kept; ++row) {
          copy_state(input(segment.tokens.size() + row), columns.count, kept_row(pages.to_page, row));
          if (pages.snapshot_page != kNoPage)
            copy_state(input(pages.snapshot_after + row), columns.count, kept_row(pages.snapshot_page, row));
        }
      });
}

void RecurrentCache::apply_delta_rule(Device& device, const DeltaRule& action, const DeltaInputs& inputs,
                                      std::span<const Segment> segments, const Rows& out) const {
  const size_t heads = inputs.strengths.width;
  const size_t key_width = action.key_width;
  const size_t value_width = out.width / heads;
  const size_t padded = padded_width(value_width);
  const size_t all_keys_width = action.key_heads * key_width;
  for_each_part(
      device, segments, heads, [&](const Segment& segment, size_t first_row, size_t head, size_t thread) {
        const Recurrence& pages = segment.recurrence;
        const auto matrix_in = [&](uint32_t page) {
          return floats_of(page, action.state.layer, action.first_float + head * key_width * padded);
        };
        const size_t key_head =
            action.keys_take_turns ? head % action.key_heads : head / (heads / action.key_heads);
        auto* const value = reinterpret_cast<float*>(device.workspace(thread));
        float* const result = value + padded;
        float* const query = result + padded;
        float* const key = query + key_width;
        std::fill_n(value, padded, 0.0F);
        float* const matrix = matrix_in(pages.to_page);
        copy_state(matrix_in(pages.from_page), key_width * padded, matrix);

        for (size_t token = 0; token < segment.tokens.size(); ++token) {
          const size_t row = first_row + token;
          const float* const x = inputs.queries_keys_values[row];
          scale_to_length(x + key_head * key_width, key_width, 1 / std::sqrt(static_cast<float>(key_width)),
                          query);
          scale_to_length(x + all_keys_width + key_head * key_width, key_width, 1, key);
          std::copy_n(x + 2 * all_keys_width + head * value_width, value_width, value);
          const auto decay_at = [&](size_t index) {
            const float step = inputs.decays[row][index] + inputs.biases[index];
            return decay_of(action.least_exponent != 0
                                ? action.least_exponent * logistic(-inputs.rates[head] * step)
                                : inputs.rates[head] * softplus(step));
          };
          for (size_t line = 0; action.decays_by_key && line < key_width; ++line)
            scale_floats(matrix + line * padded, padded, decay_at(head * key_width + line));
          const float decay = action.decays_by_key ? 1 : decay_at(head);
          const float strength = logistic(inputs.strengths[row][head]);
          device.kernels().delta_step(
              {matrix, key_width, padded, query, key, value, decay, strength, result});
          std::copy_n(result, value_width, out[row] + head * value_width);
          if (pages.snapshot_page != kNoPage && token + 1 == pages.snapshot_after)
            copy_state(matrix, key_width * padded, matrix_in(pages.snapshot_page));
        }
      });
}

// It is the delta rule without the correction.
void RecurrentCache::scan(Device& device, const SelectiveScan& action, const ScanInputs& inputs,
                          std::span<const Segment> segments, const Rows& out) const {
  const size_t heads = inputs.steps.width;
  const size_t width = out.width / heads;
  const size_t padded = padded_width(width);
  const size_t floats = action.state_width * padded;
  for_each_part(
      device, segments, heads, [&](const Segment& segment, size_t first_row, size_t head, size_t thread) {
        const Recurrence& pages = segment.recurrence;
        const auto matrix_in = [&](uint32_t page) {
          return floats_of(page, action.state.layer, action.first_float + head * floats);
        };
        const size_t b_at = out.width + head / (heads / action.groups) * action.state_width;
        const size_t c_at = b_at + size_t{action.groups} * action.state_width;
        auto* const value = reinterpret_cast<float*>(device.workspace(thread));
        float* const result = value + padded;
        std::fill_n(value, padded, 0.0F);
        float* const matrix = matrix_in(pages.to_page);
        copy_state(matrix_in(pages.from_page), floats, matrix);

        for (size_t token = 0; token < segment.tokens.size(); ++token) {
          const size_t row = first_row + token;
          const float* const x = inputs.values_b_c[row];
          std::copy_n(x + head * width, width, value);
          const float step = std::clamp(softplus(inputs.steps[row][head] + inputs.biases[head]),
                                        action.least_step, action.most_step);
          device.kernels().delta_step({matrix, action.state_width, padded, x + c_at, x + b_at, value,
                                       decay_of(inputs.rates[head] * step), step, result, false});
          for (size_t i = 0; i < width; ++i)
            out[row][head * width + i] = result[i] + value[i] * inputs.skips[head];
          if (pages.snapshot_page != kNoPage && token + 1 == pages.snapshot_after)
            copy_state(matrix, floats, matrix_in(pages.snapshot_page));
        }
      });
}

}  // namespace snug::cpu
