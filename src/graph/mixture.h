#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace snug {

// How a row's scores become a choice of experts, each with a weight. Ties go to the lower number.
struct Routing {
  enum class Scoring { softmax, logistic, root_of_softplus };
  static constexpr uint32_t kMostExperts = 2048;
  static constexpr uint32_t kMostListed = 128;  // In a row of `table`.

  uint32_t chosen = 0;
  Scoring scoring = Scoring::softmax;
  bool normalises = true;               // The chosen weights are made to add up to 1,
  float factor = 1;                     // and are then multiplied by this.
  std::optional<WeightId> choice_bias;  // Added for choosing, but not for weighing.
  std::optional<WeightId> scales;       // Each expert's own, by which its weight is multiplied last.
  // The experts are cut into runs, and chosen only from the runs whose two best add up highest.
  uint32_t groups = 1;
  uint32_t kept_groups = 1;
  // If there is one, a token's row of it lists its experts, and the scores only weigh them.
  std::optional<WeightId> table;
};

// down(activation(gate(x), up(x)))
struct Expert {
  WeightId gate = 0;
  WeightId up = 0;  // The same as `gate` if they are fused.
  WeightId down = 0;
  // Its matrices and their companions are the weights from the first of these up to the second.
  WeightId first_weight = 0;
  WeightId end_weight = 0;
};

struct AdaptedExperts;

// One layer's experts.
struct Mixture {
  // How the rows of gate and up lie if they are one matrix. Gate's come first. With `same`, every row is
  // both, which makes a squared ReLU of ReLU.
  enum class Fusion { none, halves, alternate, same };

  Routing routing;
  uint32_t inner_width = 0;
  Activation activation = Activation::silu;
  Fusion fusion = Fusion::none;
  bool weighs_inputs = false;  // An expert's weight multiplies what goes into it, not what comes out.
  std::vector<Expert> experts;
  // Vectors of all the experts' biases, one expert after another.
  std::optional<WeightId> gate_bias;
  std::optional<WeightId> up_bias;
  std::optional<WeightId> down_bias;
  std::shared_ptr<const AdaptedExperts> adapted;  // Null unless an adapter changes them.
  float limit = 0;                                // See Activate.

  [[nodiscard]] bool is_fused() const { return fusion == Fusion::halves || fusion == Fusion::alternate; }
  // That any of so many rows chooses a given expert, if routing is even.
  [[nodiscard]] double chance_of_use(uint32_t rows) const;
};

}  // namespace snug
