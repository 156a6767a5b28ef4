#pragma once

#include <array>
#include <vector>

#include "backend/cuda/costs/lowering.h"
#include "backend/cuda/kernels/attention_kernels.h"
#include "graph/pass.h"

// What a pass needs on a GPU besides the buffers of its steps, and in the pinned RAM beside it.
namespace snug::cuda {

// A sequence with more tokens in a pass has enough queries to fill the GPU without sharing out its spans.
inline constexpr uint32_t kMostSplitTokens = 32;
// In a pass of so few rows there is always room to share them all out.
inline constexpr uint32_t kAlwaysSplitRows = 8;
inline constexpr uint32_t kMostBannedTokens = 1024;

// How attention to one kind of state is cut into items.
struct AttentionLayout {
  uint32_t group = 0;  // Heads of queries for each of the cache. 0 if Attend does not read it.
  bool has_latent_kernel = false;
  uint32_t span_cells = kSpanCells;
  uint32_t split_queries = kTileQueries;
  uint32_t whole_queries = kBlockQueries;
  uint64_t split_slots = 0;  // Each is one token's span.
};

uint32_t group_of(const ModelDescription& model, const Attend& action, const Operation& operation);

struct PassLayout {
  // On the GPU. `transfer` takes a part of a tensor while that loads.
  enum Part : size_t {
    inputs,
    late_inputs,
    tokens,
    chosen,
    rotations,
    constants,
    changes,
    partials,
    features,
    steered,
    results,
    transfer,
    flag,
    team,
    inbox,
    kParts
  };

  PassLayout(const ModelDescription& model, const GpuPlan& plan, bool samples);

  // Each turn's inputs and results, a late query's, two halves for all other transfers, and the relay.
  [[nodiscard]] uint64_t pinned_bytes() const {
    return turns * (bytes[inputs] + bytes[results]) + bytes[late_inputs] + 2 * bytes[transfer] + relay_bytes;
  }

  RowLimits limits;
  uint32_t sequences = 0;
  uint32_t turns = 2;        // How many passes may be under way.
  uint64_t relay_bytes = 0;  // For values on their way to the next GPU.
  uint32_t rope_pairs = 0;
  std::vector<AttentionLayout> attention;  // By kind of state.
  std::array<uint64_t, kParts> bytes{};    // Aligned.
};

// The ropes' pairs, and then each position bias's slopes or table and its buckets. With no `weights`, the
// tables are zeros.
struct Constants {
  explicit Constants(const ModelDescription& model, const WeightSource* weights = nullptr);

  std::vector<uint32_t> words;
  std::vector<uint32_t> first_pairs;  // By rope; then their number.
  std::vector<size_t> bias_starts;    // In `words`.
  std::vector<size_t> bucket_starts;
};

}  // namespace snug::cuda
