// The processor's form of each operation in the graph vocabulary.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/activation.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/rotation.h"
#include "backend/cpu/text_lookup.h"
#include "backend/cpu/tile_view.h"
#include "base/error.h"

namespace snug::cpu {

void Executor::run(const Lookup& action, const Operation& operation) {
  const Weight& table = model_.weights[action.table];
  const Rows out = rows_of(operation.output);
  if (action.needs_whole_text()) return look_up_by_text(action, table, segments_, weights_, out);
  // Only this thread may ask for lines, and a streamed one lasts until the next. Resident ones are read
  // together.
  std::array<Tile, 256> lines;
  for (size_t row = 0; row < out.count; ++row) {
    uint32_t line = action.key == Lookup::Key::token ? notes_[row].token : notes_[row].position;
    // The row of a token that an adapter has added is replaced next.
    if (action.key == Lookup::Key::token && !model_.adapters.empty())
      line = std::min(line, table.outputs - 1);
    SNUG_CHECK(line < table.outputs);
    const size_t place = row % lines.size();
    lines[place] = weights_.line(action.table, line);
    if (!lines[place].is_resident()) TileView(table, lines[place]).read_row(out[row]);
    if (place + 1 < lines.size() && row + 1 < out.count) continue;
    device_.for_each_row(place + 1, cpu_costs::kStripRows * out.width, [&](size_t index) {
      if (lines[index].is_resident()) TileView(table, lines[index]).read_row(out[row - place + index]);
    });
  }
}

void Executor::run(const Linear& action, const Operation& operation) {
  Rows out = rows_of(operation.output);
  if (action.weight == plan_.gpu.sliced_head) out.width = plan_.placements[action.weight].line_count;
  multiply(device_, model_, action.weight, weights_, rows_of(operation.inputs[0]), staging_.data(), out);
  if (!action.bias) return;
  const float* const bias = weights_.vector(*action.bias);
  device_.for_each_row(out.count, out.width,
                       [&](size_t row) { device_.kernels().add(out[row], bias, out.width, out[row]); });
}

void Executor::run(const Norm& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  const float* const scale = weights_.vector(action.scale);
  const float* const bias = action.bias ? weights_.vector(*action.bias) : nullptr;
  const size_t width = model_.weights[action.scale].inputs;
  const auto norm = [&](const float* from, float* to) {
    device_.kernels().norm(from, scale, bias, width, action.epsilon, action.centred, to);
  };
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    for (size_t first = 0; first < x.width; first += width) {
      if (width == x.width || width == padded_width(width)) {
        norm(x[row] + first, out[row] + first);
        continue;
      }
      // The kernel would write over the next head.
      std::array<float, StateKind::kMostHeadWidth> head{};
      std::copy_n(x[row] + first, width, head.data());
      norm(head.data(), head.data());
      std::copy_n(head.data(), width, out[row] + first);
    }
  });
}

void Executor::run(const Gate& /*action*/, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows gates = rows_of(operation.inputs[1]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    device_.kernels().gate(x[row], gates[row], gates.width == 1, x.width, out[row]);
  });
}

void Executor::run(const Cap& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width,
                       [&](size_t row) { device_.kernels().cap(x[row], action.limit, x.width, out[row]); });
}

void Executor::run(const Activate& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows factors = operation.inputs.size() > 1 ? rows_of(operation.inputs[1]) : Rows{};
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    activate_within(device_.kernels(), action, x[row], factors[row], x.width, out[row]);
  });
}

void Executor::run(const Add& /*action*/, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows y = rows_of(operation.inputs[1]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width,
                       [&](size_t row) { device_.kernels().add(x[row], y[row], x.width, out[row]); });
}

void Executor::run(const Scale& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    std::transform(x[row], x[row] + x.width, out[row], [&](float value) { return value * action.factor; });
  });
}

void Executor::run(const Affine& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  static constexpr float kOne = 1;
  const float* const scale = action.scale ? weights_.vector(*action.scale) : &kOne;
  const bool is_one_number = !action.scale || model_.weights[*action.scale].inputs == 1;
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    if (is_one_number) {
      std::transform(x[row], x[row] + x.width, out[row],
                     [factor = *scale](float value) { return value * factor; });
    } else {
      device_.kernels().activate(Activation::identity, x[row], scale, x.width, out[row]);
    }
    if (action.bias) device_.kernels().add(out[row], weights_.vector(*action.bias), x.width, out[row]);
  });
}

void Executor::run(const ScaleByPosition& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(x.count, x.width, [&](size_t row) {
    const uint32_t periods = (notes_[row].position + action.offset) / action.period;
    const float factor = 1 + action.factor * std::log1p(static_cast<float>(periods));
    std::transform(x[row], x[row] + x.width, out[row], [&](float value) { return value * factor; });
  });
}

void Executor::run(const Select& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  device_.for_each_row(out.count, out.width, [&](size_t row) {
    float* to = out[row];
    for (size_t column = action.first; column < x.width; column += action.period) {
      to = std::copy_n(x[row] + column, action.count, to);
    }
  });
}

void Executor::run(const Join& action, const Operation& operation) {
  const Rows parts[] = {rows_of(operation.inputs[0]), rows_of(operation.inputs[1])};
  const Rows out = rows_of(operation.output);
  device_.for_each_row(out.count, out.width, [&](size_t row) {
    float* to = out[row];
    for (size_t head = 0; head < action.heads; ++head) {
      for (const Rows& part : parts)
        to = std::copy_n(part[row] + head * (part.width / action.heads), part.width / action.heads, to);
    }
  });
}

void Executor::run(const RoPE& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  if (!has_rotations_) compute_rotations();
  device_.for_each_row(x.count, 4 * x.width, [&](size_t row) {
    if (out.data != x.data) std::copy_n(x[row], x.width, out[row]);
    const float* const rotations =
        rotations_.data() + row * rotation_offsets_.back() + rotation_offsets_[action.rope];
    for (size_t first = action.first_column; first < out.width; first += action.head_width)
      rotate(model_.ropes[action.rope], rotations, out[row] + first, action.is_inverse);
  });
}

void Executor::run(const KvWrite& action, const Operation& operation) {
  caches_[action.state.kind]->store(device_, in_cache(action).state, segments_,
                                    rows_of(operation.inputs.front()), rows_of(operation.inputs.back()));
}

void Executor::run(const Attend& action, const Operation& operation) {
  const Rows queries = rows_of(operation.inputs[0]);
  ScoreBias bias;
  if (action.position_bias) {
    bias.rule = &model_.position_biases[*action.position_bias];
    bias.table = bias.rule->table ? weights_.vector(*bias.rule->table) : nullptr;
    bias.heads = queries.width / model_.states[action.state.kind].head_width;
  }
  if (action.sinks) bias.sinks = weights_.vector(*action.sinks);
  caches_[action.state.kind]->attend(device_, in_cache(action), bias, segments_, queries,
                                     rows_of(operation.output));
}

void Executor::run(const Convolve& action, const Operation& operation) {
  recurrent_cache_->convolve(device_, in_cache(action), weights_.vector(action.weights), segments_,
                             rows_of(operation.inputs[0]), rows_of(operation.output));
}

void Executor::run(const DeltaRule& action, const Operation& operation) {
  const RecurrentCache::DeltaInputs inputs{rows_of(operation.inputs[0]), rows_of(operation.inputs[1]),
                                           rows_of(operation.inputs[2]), weights_.vector(action.rates),
                                           weights_.vector(action.biases)};
  recurrent_cache_->apply_delta_rule(device_, in_cache(action), inputs, segments_, rows_of(operation.output));
}

void Executor::run(const SelectiveScan& action, const Operation& operation) {
  const RecurrentCache::ScanInputs inputs{rows_of(operation.inputs[0]), rows_of(operation.inputs[1]),
                                          weights_.vector(action.rates), weights_.vector(action.biases),
                                          weights_.vector(action.skips)};
  recurrent_cache_->scan(device_, in_cache(action), inputs, segments_, rows_of(operation.output));
}

}  // namespace snug::cpu
