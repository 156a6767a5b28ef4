#include "plan/speculation.h"

#include <algorithm>
#include <cmath>

#include "plan/copy_bits.h"

namespace snug {
namespace {

constexpr uint32_t kFewestGuessRows = 3;
constexpr uint32_t kGuessRowsInMemory = 15;
constexpr uint32_t kDraftChunkTokens = 128;
constexpr uint64_t kKeptBytesPerWeight = kKiB;  // The description without the copy stays as well.

// A copy displaces true weights for good, so `automatic` wants a clear lead, even with a fast disk.
constexpr Bandwidths kFastDisk = {kTypicalBandwidths.ram_bytes_per_second, 5e9};
constexpr double kLeastCopyLead = 1.4;
// What rows for guesses may cost a run in which nothing is guessed.
constexpr double kMostRowLoss = 1.02;

// The share of tokens on which a copy agrees with a trained model.
double agreement(double bits_per_weight) { return 1 - 0.15 * std::pow(0.55, bits_per_weight - 4.5); }

class SpeculationPlanner {
 public:
  SpeculationPlanner(PlanRequest request, Speculate wish)
      : request_(std::move(request)), model_(*request_.models[0].model), wish_(wish) {
    if (!can_speculate(model_)) wish_ = Speculate::off;
    if (wish_ == Speculate::self && !can_copy()) wish_ = Speculate::lookup;
    if (wish_ != Speculate::automatic) request_.models.resize(1);
    if (has_draft()) size_draft(request_.models[1]);
  }

  [[nodiscard]] uint64_t smallest() const {
    if (wish_ != Speculate::self) return smallest_budget_bytes(with_rows(fewest_rows()));
    const PlanRequest request = with_rows(fewest_rows());
    const bool on_gpus = fits_on_gpus(request);
    const ModelDescription copied = copy_within(matrices_to_copy(request, on_gpus), 0, on_gpus);
    return smallest_budget_bytes(for_copy(request, copied, on_gpus));
  }

  [[nodiscard]] std::optional<SpeculativePlan> best(uint64_t budget_bytes) const {
    if (wish_ == Speculate::automatic && !has_draft()) return automatic(budget_bytes);
    for (uint32_t rows = most_rows(budget_bytes, true);; rows = std::max(rows / 2, fewest_rows())) {
      const PlanRequest request = with_rows(rows);
      std::optional<SpeculativePlan> plan = wish_ == Speculate::self
                                                ? with_copy(request, budget_bytes, fits_on_gpus(request))
                                                : without_copy(request, budget_bytes);
      if (plan || rows == fewest_rows()) return plan;
    }
  }

 private:
  [[nodiscard]] const Workload& workload() const { return request_.models[0].workload; }

  [[nodiscard]] bool has_draft() const { return request_.models.size() > 1; }

  [[nodiscard]] bool can_copy() const {
    return can_draft_for_itself(model_) &&
           (request_.gpus.gpus.empty() || request_.gpus.costs->traits().takes_parts);
  }

  void size_draft(ModelDemand& draft) const {
    Workload& own = draft.workload = workload();
    own.context_tokens = std::min(own.context_tokens, draft.model->context_limit);
    own.prompt_tokens = std::min({own.prompt_tokens, own.context_tokens, kDraftChunkTokens});
    own.logit_rows = 1;
    draft.is_held_whole = true;
  }

  // Beyond those that the workload has to spare, and inside a chunk that the user fixed.
  [[nodiscard]] uint32_t rows_to_add(uint64_t wanted) const {
    const Workload& work = workload();
    if (wish_ == Speculate::off) return 0;
    uint64_t all = work.concurrency + std::min(wanted, uint64_t{work.concurrency} * (work.new_tokens - 1));
    if (work.pass_rows) all = std::min<uint64_t>(all, *work.pass_rows);
    return static_cast<uint32_t>(all - std::min<uint64_t>(all, work.all_logit_rows()));
  }

  [[nodiscard]] uint32_t fewest_rows() const {
    return wish_ == Speculate::automatic && !has_draft() ? 0 : rows_to_add(kFewestGuessRows);
  }

  [[nodiscard]] uint32_t most_rows(uint64_t budget_bytes, bool are_cheap) const {
    const uint64_t wanted =
        are_cheap ? std::max(kMostGuesses, kFewestGuessRows * workload().concurrency) : kGuessRowsInMemory;
    const uint64_t affordable = budget_bytes / 16 / (sizeof(float) * model_.vocabulary_size);
    return std::max(rows_to_add(std::min(wanted, affordable)), fewest_rows());
  }

  [[nodiscard]] PlanRequest with_rows(uint32_t rows) const {
    PlanRequest request = request_;
    request.models[0].workload.guess_rows += rows;
    return request;
  }

  [[nodiscard]] std::optional<SpeculativePlan> without_copy(const PlanRequest& request,
                                                            uint64_t budget_bytes) const {
    std::optional<Plan> plan = make_plan(request, budget_bytes);
    if (!plan) return std::nullopt;
    if (has_draft()) return SpeculativePlan{std::move(*plan), GuessMethod::draft_model};
    const bool has_rows = wish_ != Speculate::off && plan->models[0].logit_rows > 1;
    return SpeculativePlan{std::move(*plan), has_rows ? GuessMethod::lookup : GuessMethod::off};
  }

  [[nodiscard]] PlanRequest for_copy(PlanRequest request, const ModelDescription& copied,
                                     bool on_gpus) const {
    request.models[0].model = &copied;
    request.gpus.holds_copy = on_gpus;
    request.held_bytes += model_.weights.size() * kKeptBytesPerWeight;
    return request;
  }

  [[nodiscard]] static GpuPlan gpu_plan(const PlanRequest& request) {
    return plan_gpus(*request.models[0].model, request.models[0].workload, request.gpus, request.threads);
  }

  // A copy in RAM leaves out the matrices that a GPU holds, and its passes use those as they are.
  [[nodiscard]] std::vector<WeightId> matrices_to_copy(const PlanRequest& request, bool on_gpus) const {
    std::vector<WeightId> matrices = copyable_matrices(model_);
    const GpuPlan gpu = on_gpus ? GpuPlan{} : gpu_plan(request);
    std::erase_if(matrices, [&](WeightId id) { return gpu.site_of(id) != kHost; });
    return matrices;
  }

  [[nodiscard]] ModelDescription copy_within(std::span<const WeightId> matrices, uint64_t bytes,
                                             bool on_gpus) const {
    return with_draft_copy(model_, choose_copy_bits(model_, matrices, bytes, on_gpus));
  }

  [[nodiscard]] static bool is_all_on_gpus(const ModelDescription& copied, const GpuPlan& gpu) {
    for (WeightId id = 0; id < copied.weights.size(); ++id) {
      if (copied.weights[id].is_copy && gpu.site_of(id) == kHost) return false;
    }
    return true;
  }

  [[nodiscard]] bool fits_on_gpus(const PlanRequest& request) const {
    if (request.gpus.gpus.empty()) return false;
    const ModelDescription copied = copy_within(matrices_to_copy(request, true), 0, true);
    return is_all_on_gpus(copied, gpu_plan(for_copy(request, copied, true)));
  }

  // What is unused where the copy lies, and what true matrices take there unless they all fit.
  [[nodiscard]] uint64_t room_to_widen(const SpeculativePlan& narrow, uint64_t budget_bytes,
                                       bool on_gpus) const {
    const ModelPlan& placed = narrow.plan.models[0];
    const uint64_t copy_bytes = size_of_copy(*narrow.with_copy).bytes;
    if (on_gpus) {
      uint64_t bytes = placed.gpu.overflows(model_) ? placed.gpu_bytes_per_pass : 0;
      for (const GpuShare& share : placed.gpu.gpus)
        bytes += share.is_used() ? share.budget_bytes - share.planned_bytes() : 0;
      return bytes;
    }
    return budget_bytes - narrow.plan.peak_bytes +
           (placed.streamed_bytes_per_pass > 0 ? placed.resident_bytes - copy_bytes : 0);
  }

  // The narrowest copy first, to learn how much room there is.
  [[nodiscard]] std::optional<SpeculativePlan> with_copy(const PlanRequest& request, uint64_t budget_bytes,
                                                         bool on_gpus) const {
    const std::vector<WeightId> matrices = matrices_to_copy(request, on_gpus);
    const auto within = [&](uint64_t bytes) -> std::optional<SpeculativePlan> {
      auto copied = std::make_shared<const ModelDescription>(copy_within(matrices, bytes, on_gpus));
      std::optional<Plan> plan = make_plan(for_copy(request, *copied, on_gpus), budget_bytes);
      if (!plan) return std::nullopt;
      return SpeculativePlan{std::move(*plan), GuessMethod::self, std::move(copied)};
    };
    std::optional<SpeculativePlan> narrow = within(0);
    if (!narrow) return std::nullopt;
    const uint64_t narrow_bytes = size_of_copy(*narrow->with_copy).bytes;
    const auto room_bytes = static_cast<double>(room_to_widen(*narrow, budget_bytes, on_gpus));
    // Padding, vectors and whole layers on each GPU take a part of the room that is not known beforehand.
    for (const double share : {0.995, 0.98, 0.9, 0.75, 0.5}) {
      std::optional<SpeculativePlan> wide = within(narrow_bytes + static_cast<uint64_t>(share * room_bytes));
      if (!wide) continue;
      const ModelPlan& placed = wide->plan.models[0];
      if (on_gpus ? is_all_on_gpus(*wide->with_copy, placed.gpu)
                  : placed.stream_buffer_bytes() >= narrow->plan.models[0].stream_buffer_bytes() / 4 * 3)
        return wide;
    }
    return narrow;
  }

  // For the workload's typical request, with as many at once as it allows. Looking up is taken to find
  // nothing.
  [[nodiscard]] double request_seconds(const SpeculativePlan& candidate) const {
    const ModelDescription& model = candidate.with_copy ? *candidate.with_copy : model_;
    const ModelPlan& placed = candidate.plan.models[0];
    const auto cost_of = [&](Part part) {
      return PassCost(model, part, placed, request_.gpus, request_.threads, kFastDisk);
    };
    const PassCost check = cost_of(Part::decoder);
    const uint32_t sequences = workload().concurrency;
    const uint32_t chunk = std::min(placed.pass_rows, workload().prompt_tokens);
    double start_seconds = cost_of(model.has_encoder() ? Part::encoder : Part::decoder).seconds(chunk) *
                           static_cast<double>(ceil_div(workload().prompt_tokens, chunk));
    double token_seconds = check.seconds(sequences);
    if (candidate.with_copy) {
      const double draft_seconds = cost_of(Part::draft).seconds(sequences);
      const double chance = agreement(size_of_copy(model).bits_per_weight);
      double tokens = 1;
      for (uint32_t guesses = 1; guesses <= kMostGuesses && sequences * (guesses + 1) <= placed.logit_rows;
           ++guesses) {
        tokens += std::pow(chance, guesses);
        token_seconds =
            std::min(token_seconds,
                     (check.seconds(size_t{sequences} * (guesses + 1)) + guesses * draft_seconds) / tokens);
      }
      // Making the copy takes about a pass. A server does that once for all its requests.
      if (!workload().pool_tokens) start_seconds += check.seconds(1);
    }
    return start_seconds + token_seconds * (workload().new_tokens - 1);
  }

  [[nodiscard]] std::optional<SpeculativePlan> automatic(uint64_t budget_bytes) const {
    std::optional<SpeculativePlan> best = without_copy(request_, budget_bytes);
    if (!best) return std::nullopt;
    const double plain_seconds = request_seconds(*best);
    const ModelPlan& plain = best->plan.models[0];
    const bool overflows = plain.gpu.is_used() && plain.gpu.overflows_beyond_experts(model_);
    const bool streams = plain.streamed_bytes_per_pass > 0 || overflows;
    const uint32_t most = most_rows(budget_bytes, streams);
    for (uint32_t rows = most; rows > 0; rows /= 2) {
      std::optional<SpeculativePlan> plan = without_copy(with_rows(rows), budget_bytes);
      if (!plan || request_seconds(*plan) > plain_seconds * kMostRowLoss) continue;
      // A GPU's rates are not timed, so they are no ground for moving weights off it.
      if (plan->plan.models[0].gpu_weight_bytes < plain.gpu_weight_bytes / 100 * 99) continue;
      best = std::move(plan);
      break;
    }
    // More rows meet more experts, so checking a mixture's guesses is never nearly free.
    if (!streams || !model_.mixtures.empty() || !can_copy()) return best;
    double seconds_to_beat = plain_seconds / kLeastCopyLead;
    const PlanRequest request = with_rows(most);
    for (const bool on_gpus : {false, true}) {
      if (on_gpus && !(overflows && fits_on_gpus(request))) continue;
      std::optional<SpeculativePlan> plan = with_copy(request, budget_bytes, on_gpus);
      const double seconds = plan ? request_seconds(*plan) : seconds_to_beat;
      if (seconds >= seconds_to_beat) continue;
      seconds_to_beat = seconds;
      best = std::move(plan);
    }
    return best;
  }

  PlanRequest request_;
  const ModelDescription& model_;
  Speculate wish_;
};

}  // namespace

bool can_speculate(const ModelDescription& model) {
  return !model.pooling && std::ranges::none_of(model.states, &StateKind::is_recurrent);
}

bool can_draft_for_itself(const ModelDescription& model) {
  const std::vector<WeightId> matrices = copyable_matrices(model);
  // A matrix needs its scales beside it, so it and a copy could not lie in different places.
  if (std::ranges::any_of(matrices, [&](WeightId id) { return model.weights[id].groups.has_value(); }))
    return false;
  uint64_t true_bytes = 0;
  for (const WeightId id : matrices)
    true_bytes += model.weights[id].encoded_bytes(model.weights[id].line_count());
  return can_speculate(model) &&
         bytes_of(model, choose_copy_bits(model, matrices, 0, false)) <= true_bytes / 5 * 3;
}

uint64_t smallest_budget_bytes(const PlanRequest& request, Speculate wish) {
  return SpeculationPlanner(request, wish).smallest();
}

std::optional<SpeculativePlan> make_plan(const PlanRequest& request, Speculate wish, uint64_t budget_bytes) {
  return SpeculationPlanner(request, wish).best(budget_bytes);
}

}  // namespace snug
