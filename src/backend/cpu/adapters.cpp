// What each row's adapter changes in a layer's output, on the processor.

#include <numeric>

#include "backend/cpu/adapter_products.h"
#include "backend/cpu/executor.h"

namespace snug::cpu {
namespace {

// Finite, since a sampler takes anything else for damage.
constexpr float kRuledOut = -1e30F;

class LayerAdapter {
 public:
  LayerAdapter(const ModelDescription& model, WeightSource& source, AdapterProducts& products, const Rows& x,
               const Rows& y)
      : model_(model), source_(source), products_(products), x_(x), y_(y) {}

  void add_low_rank(const Change& change) {
    if (change.low_rank) products_.add(*change.low_rank, x_, y_, change.inputs, change.outputs);
    if (change.gains) combine(*change.gains, change.width, std::multiplies());
    if (change.shifts) combine(*change.shifts, change.width, std::plus());
  }

  void replace_product(const Linear& base, const Change& change) {
    if (change.replacement) {
      products_.multiply(*change.replacement, x_, y_, change.inputs, change.outputs);
      if (base.bias) combine(*base.bias, change.width, std::plus());
    }
    if (!change.token_rows) return;
    products_.multiply(*change.token_rows, x_, products_.inner());
    products_.for_each_row(change.tokens.size(), [&](size_t row, float* /*spare*/) {
      for (size_t i = 0; i < change.tokens.size(); ++i) y_[row][change.tokens[i]] = products_.inner()[row][i];
    });
  }

  template <typename TokenOf>
  void replace_rows(const Change& change, const TokenOf& token_of) {
    for (size_t row = 0; row < y_.count; ++row) {
      if (!products_.is_chosen(row)) continue;
      const TokenId token = token_of(row);
      if (const auto own = std::ranges::find(change.tokens, token); own != change.tokens.end()) {
        read_line(*change.token_rows, own - change.tokens.begin(), y_[row]);
      } else if (change.replacement) {
        read_line(*change.replacement, token, y_[row]);
      }
      for (size_t k = 0; change.low_rank && k < change.low_rank->rank; ++k) {
        const size_t tokens = model_.weights[change.low_rank->down].outputs / change.low_rank->rank;
        read_line(change.low_rank->down, k * tokens + token, products_.inner()[row] + k);
      }
    }
    if (change.low_rank) products_.add_from_inner(*change.low_rank, y_);
  }

  // The two products, or their transposes in the other order, meet in each head's own part of inner().
  void add_by_head(const LinearByHead& base, const LowRank& low_rank, float* line) {
    const size_t rank = low_rank.rank;
    const size_t latents = model_.weights[low_rank.down].inputs;
    const size_t share = model_.weights[low_rank.up].outputs / base.heads;
    const Rows& inner = products_.inner();
    const auto for_each_row = [&](const auto& visit) {
      for (size_t row = 0; row < y_.count; ++row) {
        if (products_.is_chosen(row)) visit(row);
      }
    };
    const auto meet_down = [&](size_t k) {
      for_each_row([&](size_t row) {
        for (size_t head = 0; head < base.heads; ++head) {
          float& middle = inner[row][head * rank + k];
          if (base.transposed) {
            add_scaled(line, middle * low_rank.scale, latents, y_[row] + head * latents);
          } else {
            middle = std::inner_product(line, line + latents, x_[row] + head * latents, 0.0F);
          }
        }
      });
    };
    const auto meet_up = [&](size_t output) {
      const size_t head = output / share;
      const size_t own = output % share - base.first_row;
      if (own >= base.rows) return;
      for_each_row([&](size_t row) {
        float* const middle = inner[row] + head * rank;
        if (base.transposed) {
          add_scaled(line, x_[row][head * base.rows + own], rank, middle);
        } else {
          y_[row][head * base.rows + own] +=
              low_rank.scale * std::inner_product(line, line + rank, middle, 0.0F);
        }
      });
    };
    for_each_row([&](size_t row) { std::fill_n(inner[row], inner.width, 0.0F); });
    if (!base.transposed) for_each_line(low_rank.down, line, meet_down);
    for_each_line(low_rank.up, line, meet_up);
    if (base.transposed) for_each_line(low_rank.down, line, meet_down);
  }

  void mask(const Change& change) {
    products_.for_each_row(y_.width - change.width, [&](size_t row, float* /*spare*/) {
      std::fill(y_[row] + change.width, y_[row] + y_.width, kRuledOut);
    });
  }

 private:
  // The kernel of this name would write over the next head.
  static void add_scaled(const float* x, float factor, size_t width, float* sums) {
    for (size_t i = 0; i < width; ++i) sums[i] += x[i] * factor;
  }

  template <typename Combine>
  void combine(WeightId vector, size_t width, const Combine& with) {
    const size_t period = model_.weights[vector].inputs;
    const float* const numbers = source_.vector(vector);
    products_.for_each_row(width, [&](size_t row, float* /*spare*/) {
      for (float* run = y_[row]; run < y_[row] + width; run += period)
        std::transform(run, run + period, numbers, run, with);
    });
  }

  // A draft may guess a token that only another adapter has. That is never chosen, so any row will do.
  void read_line(WeightId weight, size_t line, float* out) {
    line = std::min<size_t>(line, model_.weights[weight].outputs - 1);
    TileView(model_.weights[weight], source_.line(weight, static_cast<uint32_t>(line))).read_row(out);
  }

  // Calls visit(line) with each in `floats`.
  template <typename Visit>
  void for_each_line(WeightId id, float* floats, const Visit& visit) {
    const Weight& weight = model_.weights[id];
    for (uint32_t line = 0; line < weight.outputs;) {
      const HeldTile held(source_, id, line);
      Tile one = held.tile();
      for (uint32_t i = 0; i < held.tile().lines; ++i, ++one.resident_first_line) {
        TileView(weight, {line, 1, one.data + (one.is_resident() ? 0 : i * weight.line_bytes()),
                          one.resident_first_line, one.resident_lines})
            .read_row(floats);
        visit(line++);
      }
    }
  }

  const ModelDescription& model_;
  WeightSource& source_;
  AdapterProducts& products_;
  Rows x_;
  Rows y_;
};

}  // namespace

void Executor::run(const Adapt& action, const Operation& operation) {
  using Kind = AdaptedLayer::Kind;
  const AdaptedLayer& layer = *action.layer;
  const Rows made = rows_of(operation.inputs[0]);
  const Rows y = rows_of(operation.output);
  for (size_t row = 0; y.data != made.data && row < y.count; ++row)
    std::fill(std::copy_n(made[row], made.width, y[row]), y[row] + y.width, 0.0F);

  AdapterProducts products(device_, model_, weights_, staging_.data(), mixture_room_.data(),
                           cpu_costs::AdapterRoom(layer, operation), y.count);
  for_each_adapter_run(segments_, y.count, [&](AdapterId adapter, size_t first, size_t count) {
    std::fill_n(&products.adapters()[first], count, adapter);
  });
  LayerAdapter adapter(model_, weights_, products, rows_of(operation.inputs.back()), y);
  products.for_each_adapter([&](AdapterId id) {
    const Change* const change = layer.change_by(id);
    if (change == nullptr) return;
    switch (layer.kind) {
      case Kind::low_rank:
        return adapter.add_low_rank(*change);
      case Kind::matrix:
        return adapter.replace_product(std::get<Linear>(layer.base), *change);
      case Kind::table:
        return adapter.replace_rows(*change, [&](size_t row) { return notes_[row].token; });
      case Kind::by_head:
        return adapter.add_by_head(std::get<LinearByHead>(layer.base), *change->low_rank,
                                   reinterpret_cast<float*>(device_.workspace(0)));
      case Kind::mask:
        return adapter.mask(*change);
    }
  });
}

}  // namespace snug::cpu
