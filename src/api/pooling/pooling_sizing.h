#pragma once

#include <span>

#include "api/planning/sizing.h"

// What the planner is asked for where models embed or classify. Pure.
namespace snug {

// The length at which texts are cut.
uint32_t longest_text(const Sizing& sizing);

// For a server. A default context shrinks, down to 512 tokens, until all the weights fit or its buffers take
// a tenth of the budget. Passes grow where weights stream.
PlanRequest size_for_pooling(const Sizing& sizing, const ClientBytes& client_bytes, uint64_t budget_bytes);

// For texts at hand, of so many bytes in all.
PlanRequest size_for_texts(const Sizing& sizing, uint64_t text_bytes, size_t text_count,
                           uint32_t longest_tokens, uint64_t budget_bytes);

// `main` is the first model's.
ModelOptions side_model_options(const ModelOptions& main, const std::string& name);
// Refuses a model that cannot do what its option says.
void check_side_model(const ModelDescription& model, std::string_view name, bool reranks);

struct SideShare {
  PlanRequest request;
  uint64_t budget_bytes = 0;  // To plan it with. The program is part of that.
  Plan plan;

  // What it adds to the first model's plan.
  [[nodiscard]] uint64_t bytes() const;
};

// What the first model asks for under a budget, with so much more held.
using MainRequest = std::function<PlanRequest(uint64_t side_bytes, uint64_t budget_bytes)>;

// Every model gets its floor and then an equal part of the rest, or more where the first has no use for it.
// Below the floors together, each has its floor, and the first model's plan then fails.
std::vector<SideShare> share_budget(const MainRequest& main, Speculate speculate,
                                    std::span<const Sizing> sides, uint64_t budget_bytes);
uint64_t total_bytes(std::span<const SideShare> shares);

}  // namespace snug
