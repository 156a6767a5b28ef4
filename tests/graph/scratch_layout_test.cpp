#include "graph/scratch_layout.h"

#include <algorithm>

#include "support/random.h"
#include "support/support.h"

namespace snug {
namespace {

// With values that nothing reads, values read twice by one operation, and outputs of no width.
Graph random_graph(Random& random) {
  const auto width = [&] { return random.one_of({1U, 16U, 17U, 100U}); };
  Graph graph(random.below(2) * width());
  std::vector<Value> values = {graph.input().width > 0 ? graph.input() : graph.append(Lookup{}, {}, width())};
  for (uint32_t left = random.from_to(1, 25); left > 0; --left) {
    const Value x = values[values.size() - 1 - random.below(std::min<size_t>(values.size(), 5))];
    const Value other = values[random.below(values.size())];
    const Value y = other.width == x.width ? other : x;
    const Operation choices[] = {{Lookup{}, {}, {0, width()}},
                                 {Linear{}, {x}, {0, width()}},
                                 {Select{}, {x}, {0, width()}},
                                 {Attend{}, {x}, x},
                                 {Norm{}, {x}, x},
                                 {Scale{}, {x}, x},
                                 {RoPE{}, {x}, x},
                                 {Add{}, {x, y}, x},
                                 {Activate{}, {x, y}, x},
                                 {KvWrite{}, {x, y}, {}}};
    const Operation& choice = choices[random.below(std::size(choices))];
    const Value output = graph.append(choice.action, choice.inputs, choice.output.width);
    if (output.width > 0) values.push_back(output);
  }
  return graph;
}

// Runs the graph on a row in which each float holds the id of the value that wrote it last.
testing::AssertionResult keeps_live_values_apart(const Graph& graph) {
  const ScratchLayout layout = lay_out_scratch(graph);
  std::vector<uint32_t> row(layout.row_floats);
  const auto is_intact = [&](Value value) {
    const auto start = row.begin() + static_cast<ptrdiff_t>(layout.offsets[value.id]);
    return std::all_of(start, start + static_cast<ptrdiff_t>(padded_width(value.width)),
                       [&](uint32_t id) { return id == value.id; });
  };
  for (const Operation& operation : graph.operations()) {
    const Value output = operation.output;
    if (!std::ranges::all_of(operation.inputs, is_intact)) {
      return testing::AssertionFailure() << "an input of value " << output.id << " was overwritten";
    }
    for (size_t at = 0; at < padded_width(output.width); ++at)
      row.at(layout.offsets[output.id] + at) = output.id;
    const bool reads_across_columns = std::holds_alternative<Linear>(operation.action) ||
                                      std::holds_alternative<Select>(operation.action) ||
                                      std::holds_alternative<Attend>(operation.action);
    for (const Value& input : operation.inputs) {
      const bool is_in_place = !reads_across_columns && layout.offsets[input.id] == layout.offsets[output.id];
      if (!is_in_place && !is_intact(input))
        return testing::AssertionFailure() << "value " << output.id << " overlaps its input";
    }
  }
  return testing::AssertionSuccess();
}

TEST(ScratchLayout, NeverOverlapsLiveValues) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    Random random(seed);
    ASSERT_TRUE(keeps_live_values_apart(random_graph(random))) << "seed " << seed;
  }
}

TEST(ScratchLayout, DoesNotGrowWithDepth) {
  Graph graph(30);
  Value x = graph.input();
  for (int block = 0; block < 10; ++block) {
    const Value inner = graph.append(Activate{}, {graph.append(Linear{}, {x}, 100)}, 100);
    x = graph.append(Add{}, {x, graph.append(Linear{}, {inner}, 30)}, 30);
  }
  EXPECT_EQ(lay_out_scratch(graph).row_floats, 32U + 112U + 32U);
}

}  // namespace
}  // namespace snug
