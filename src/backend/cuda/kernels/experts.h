#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels around grouped products. A row goes to a slot for each of its experts, or of its heads. One
// matrix's slots lie together, in order of row, and start on a multiple of 8.
namespace snug::cuda {

inline constexpr uint32_t kMostExperts = 2048;
inline constexpr uint32_t kMostChosenExperts = 128;
inline constexpr uint32_t kMostGroupRows = 64;  // No product of groups takes more at once.

struct RoutedPair {
  uint32_t expert;  // kNone for one that a table lists again.
  float weight;
  uint32_t slot;
};

// See graph/mixture.h.
struct Router {
  enum class Scoring : uint32_t { softmax, logistic, root_of_softplus };

  Source scores;  // With no gaps.
  Scoring scoring;
  uint32_t normalises;
  float factor;
  uint32_t groups, kept_groups;
  const float* choice_bias;  // These three may be null.
  const float* scales;
  const float* table;
  const uint32_t* tokens;
  uint32_t last_token;  // That the table has.
};

// What a pass's rows chose.
struct Routes {
  const uint32_t* rows;
  RoutedPair* pairs;  // As [row][rank].
  uint32_t experts, chosen;
};

// Where the products' work is written down.
struct GroupList {
  RowGroup* groups;
  uint32_t count;
  uint32_t most_rows;  // In one group. A multiple of 8.
};

struct DispatchArguments {
  Routes routes;
  Router router;
  uint32_t chooses;  // For a pass of one row, which then needs no kernel before this.
  uint32_t ranks_each;
  uint32_t weighs_inputs;
  GroupList list;
  const float* x;
  uint32_t x_stride, width;
  Target out;
};

// Column c of a slot is at data[slot * stride + c * step]. An expert's biases lie likewise.
struct Projection {
  const float* data;
  const float* biases;  // Or null.
  uint32_t stride, bias_stride, step;
};

struct ExpertActivationArguments {
  Routes routes;
  Projection gate, up;  // With no data for the second, the first is already activated.
  ActivationCurve curve;
  uint32_t width;
  Target out;
};

struct CombineArguments {
  Routes routes;
  Projection down;
  uint32_t weighs_outputs;
  Source addend;  // Its data may be null.
  Target out;
};

struct StageHeadsArguments {
  const uint32_t* rows;
  Source x;
  uint32_t width;       // Of a head.
  uint32_t slots_each;  // For a head.
  GroupList list;       // `count` is of one head's groups.
  Target out;
};

// The comments give each grid.
Kernel<DispatchArguments> choose_experts_kernel();             // Rows.
Kernel<DispatchArguments> dispatch_kernel();                   // Rows by runs of ranks.
Kernel<ExpertActivationArguments> expert_activation_kernel();  // Rows by ranks.
inline constexpr uint32_t kCombineColumns = 256;
Kernel<CombineArguments> combine_kernel();         // Rows by blocks of columns.
Kernel<StageHeadsArguments> stage_heads_kernel();  // Rows by heads.

}  // namespace snug::cuda
