#include "plan/speculation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/mtp.h"
#include "plan/copy_bits.h"
#include "plan/gpu_drafts.h"
#include "plan/guess_forecast.h"
#include "plan/mtp_limits.h"

namespace snug {
namespace {

constexpr uint32_t kFewestGuessRows = 3;
constexpr uint32_t kGuessRowsInMemory = 15;
// Each needs a second recurrent state, and guesses gain little once more sequences share a pass.
constexpr uint32_t kMostRecurrentGuessers = 4;
constexpr uint32_t kDraftChunkTokens = 128;
constexpr uint64_t kKeptBytesPerWeight = kKiB;  // The description without the copy stays as well.

// A copy displaces true weights for good, so `automatic` wants a clear lead, even with a fast disk.
constexpr Bandwidths kFastDisk = {kTypicalBandwidths.ram_bytes_per_second, 5e9};
constexpr double kLeastCopyLead = 1.4;
// For a draft that displaces nothing, and so can be set aside at no cost.
constexpr double kLeastFreeDraftLead = 1.15;
// What rows for guesses may cost a run in which nothing is guessed.
constexpr double kMostRowLoss = 1.02;
// A copy in RAM is judged as if it were wrong so many times as often.
constexpr double kCaution = 1.5;

class SpeculationPlanner {
 public:
  SpeculationPlanner(PlanRequest request, Speculate wish)
      : request_(std::move(request)), model_(*request_.models[0].model), wish_(wish) {
    if (!can_speculate(model_) || !can_take_guesses_back(model_, request_.gpus)) wish_ = Speculate::off;
    if (wish_ == Speculate::self && !has_own_kernels() && !has_mtp() && !can_draft_for_itself(model_))
      wish_ = Speculate::lookup;
    if (wish_ != Speculate::automatic) request_.models.resize(1);
    if (has_draft()) size_draft(request_.models[1]);
  }

  [[nodiscard]] uint64_t smallest() const {
    const PlanRequest request = with_rows(fewest_rows());
    if (wish_ != Speculate::self) return smallest_budget_bytes(request);
    if (has_mtp()) {
      const ModelDescription model = with_mtp(model_);
      return std::max(smallest_budget_bytes(request), smallest_budget_bytes(for_mtp(request, model)));
    }
    if (has_own_kernels()) return smallest_on_gpus(request);
    const bool on_gpus = fits_on_gpus(request);
    const ModelDescription copied = copy_within(matrices_to_copy(request, on_gpus), 0, on_gpus);
    return smallest_budget_bytes(for_copy(request, copied, on_gpus));
  }

  [[nodiscard]] std::optional<SpeculativePlan> best(uint64_t budget_bytes) const {
    std::optional<SpeculativePlan> plan =
        wish_ == Speculate::automatic && !has_draft() ? automatic(budget_bytes) : as_asked(budget_bytes);
    if (plan && wish_ == Speculate::automatic && !has_draft() && has_mtp())
      plan = with_mtp_if_faster(*std::move(plan), budget_bytes);
    if (plan && plan->has_draft()) plan->forecast = forecast(*plan, 1);
    return plan;
  }

 private:
  [[nodiscard]] const Workload& workload() const { return request_.models[0].workload; }

  [[nodiscard]] bool has_draft() const { return request_.models.size() > 1; }

  [[nodiscard]] bool has_own_kernels() const {
    return !request_.gpus.gpus.empty() && request_.gpus.costs->traits().finishes_passes;
  }

  [[nodiscard]] bool has_mtp() const { return can_use_mtp(model_, request_.gpus); }

  void size_draft(ModelDemand& draft) const {
    Workload& own = draft.workload = workload();
    own.context_tokens = std::min(own.context_tokens, draft.model->context_limit);
    own.prompt_tokens = std::min({own.prompt_tokens, own.context_tokens, kDraftChunkTokens});
    own.logit_rows = 1;
    own.guessing_sequences = own.concurrency;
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
    Workload& work = request.models[0].workload;
    work.guess_rows += rows;
    if (wish_ != Speculate::off && (rows > 0 || wish_ != Speculate::automatic || has_draft()))
      work.guessing_sequences = std::min(work.concurrency, kMostRecurrentGuessers);
    if (has_draft()) place_draft_model(request);
    return request;
  }

  [[nodiscard]] std::optional<SpeculativePlan> without_copy(const PlanRequest& request,
                                                            uint64_t budget_bytes) const {
    std::optional<Plan> plan = make_plan(request, budget_bytes);
    if (!plan) return std::nullopt;
    if (has_draft()) {
      count_draft_model(*plan);
      return SpeculativePlan{std::move(*plan), GuessMethod::draft_model};
    }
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

  [[nodiscard]] PlanRequest for_mtp(const PlanRequest& request, const ModelDescription& model) const {
    PlanRequest own = for_copy(request, model, false);
    own.gpus.team_size = 1;
    return own;
  }

  [[nodiscard]] std::optional<SpeculativePlan> drafting_with_mtp(uint32_t rows, uint64_t budget_bytes) const {
    auto model = std::make_shared<const ModelDescription>(with_mtp(model_));
    for (;; rows = std::max(rows / 2, rows_to_add(kFewestGuessRows))) {
      std::optional<Plan> plan = make_plan(for_mtp(with_rows(rows), *model), budget_bytes);
      if (plan && runs_mtp(plan->models[0].gpu))
        return SpeculativePlan{std::move(*plan), GuessMethod::mtp, std::move(model)};
      if (rows <= rows_to_add(kFewestGuessRows)) return std::nullopt;
    }
  }

  // Where the layer displaces nothing it is judged by a lone client, since it costs a crowd next to nothing.
  [[nodiscard]] SpeculativePlan with_mtp_if_faster(SpeculativePlan other, uint64_t budget_bytes) const {
    const ModelPlan& before = other.plan.models[0];
    const uint32_t rows =
        std::max(before.workload.guess_rows - workload().guess_rows, rows_to_add(kFewestGuessRows));
    std::optional<SpeculativePlan> own =
        before.gpu.team.is_used() ? std::nullopt : drafting_with_mtp(rows, budget_bytes);
    if (!own) return other;
    const ModelPlan& placed = own->plan.models[0];
    // The layer's embedding comes from the first GPU, so several could no longer work on different passes.
    if (workload().concurrency > 1 && std::ranges::count_if(placed.gpu.gpus, &GpuShare::is_used) > 1)
      return other;
    const bool is_short = placed.streamed_bytes_per_pass > 0 ||
                          (placed.gpu.is_used() && placed.gpu.exceeds_vram(*own->with_copy));
    const uint32_t sequences = is_short ? workload().concurrency : 1;
    // Another draft must lead clearly, since it takes more memory, or more time to catch up with a replay.
    const double lead = other.has_draft() ? 1 / kLeastFreeDraftLead : kLeastFreeDraftLead;
    return request_seconds(*own, sequences) * lead < request_seconds(other, sequences) ? *std::move(own)
                                                                                       : std::move(other);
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

  // Room for the first draft that the GPUs can run at all, or else for looking up.
  [[nodiscard]] uint64_t smallest_on_gpus(const PlanRequest& request) const {
    const uint64_t plain_bytes = smallest_budget_bytes(request);
    SelfDrafts drafts(model_, *request.gpus.costs);
    while (const std::shared_ptr<const ModelDescription> model = drafts.next()) {
      const PlanRequest own = for_copy(request, *model, !model->drafts_from_top_bytes);
      if (runs_self_draft(*model, gpu_plan(own))) return std::max(plain_bytes, smallest_budget_bytes(own));
    }
    return plain_bytes;
  }

  // The fastest draft that snug's own kernels can make of the model, of those that are wanted.
  template <typename Wanted>
  [[nodiscard]] std::optional<SpeculativePlan> drafting_on_gpus(const PlanRequest& request,
                                                                uint64_t budget_bytes, uint32_t sequences,
                                                                const Wanted& is_wanted) const {
    std::optional<SpeculativePlan> best;
    double best_seconds = HUGE_VAL;
    double last_copy_seconds = HUGE_VAL;
    SelfDrafts drafts(model_, *request.gpus.costs);
    while (const std::shared_ptr<const ModelDescription> model = drafts.next()) {
      const bool is_copy = !model->drafts_from_top_bytes;
      std::optional<SpeculativePlan> candidate;
      if (std::optional<Plan> plan = make_plan(for_copy(request, *model, is_copy), budget_bytes);
          plan && runs_self_draft(*model, plan->models[0].gpu))
        candidate = {std::move(*plan), GuessMethod::self, model};
      const double seconds = candidate ? request_seconds(*candidate, sequences) : HUGE_VAL;
      if (is_copy && seconds >= std::exchange(last_copy_seconds, seconds))
        break;  // Wider ones are worse still.
      if (!candidate || seconds >= best_seconds || !is_wanted(*candidate, seconds)) continue;
      best_seconds = seconds;
      best = std::move(candidate);
    }
    return best;
  }

  [[nodiscard]] std::optional<SpeculativePlan> as_asked(uint64_t budget_bytes) const {
    if (wish_ == Speculate::self && has_mtp()) {
      std::optional<SpeculativePlan> plan = drafting_with_mtp(most_rows(budget_bytes, true), budget_bytes);
      if (plan || !has_own_kernels()) return plan;
    }
    for (uint32_t rows = most_rows(budget_bytes, true);; rows = std::max(rows / 2, fewest_rows())) {
      const PlanRequest request = with_rows(rows);
      std::optional<SpeculativePlan> plan;
      if (wish_ != Speculate::self) {
        plan = without_copy(request, budget_bytes);
      } else if (has_own_kernels()) {
        plan =
            drafting_on_gpus(request, budget_bytes, 1,
                             [](const SpeculativePlan& /*candidate*/, double /*seconds*/) { return true; });
        if (!plan && rows == fewest_rows())
          return SpeculationPlanner(request_, Speculate::lookup).best(budget_bytes);
      } else {
        plan = with_copy(request, budget_bytes, fits_on_gpus(request));
      }
      if (plan || rows == fewest_rows()) return plan;
    }
  }

  [[nodiscard]] const ModelDescription& model_of(const SpeculativePlan& candidate) const {
    return candidate.with_copy ? *candidate.with_copy : model_;
  }

  [[nodiscard]] PassCost cost_of(const SpeculativePlan& candidate, Part part) const {
    return {model_of(candidate), part, candidate.plan.models[0], request_.gpus, request_.threads, kFastDisk};
  }

  // For a candidate with a draft.
  [[nodiscard]] GuessForecast forecast(const SpeculativePlan& candidate, uint32_t sequences) const {
    const PassCost check = cost_of(candidate, Part::decoder);
    const uint32_t rows = candidate.plan.models[0].logit_rows;
    if (!candidate.with_copy) {
      const PassCost draft(*request_.models[1].model, Part::decoder, candidate.plan.models[1], request_.gpus,
                           request_.threads, kFastDisk);
      return forecast_guessing(check, draft, kDraftModelAgreement, sequences, rows);
    }
    const double chance = candidate.method == GuessMethod::mtp ? kMtpAgreement
                                                               : 1 - (1 - agreement(*candidate.with_copy)) *
                                                                         (has_own_kernels() ? 1 : kCaution);
    return forecast_guessing(check, cost_of(candidate, Part::draft), chance, sequences, rows);
  }

  // For the workload's typical request, with so many at once. Looking up is taken to find nothing.
  [[nodiscard]] double request_seconds(const SpeculativePlan& candidate, uint32_t sequences) const {
    const PassCost check = cost_of(candidate, Part::decoder);
    const uint32_t chunk = std::min(candidate.plan.models[0].pass_rows, workload().prompt_tokens);
    double start_seconds =
        cost_of(candidate, model_.has_encoder() ? Part::encoder : Part::decoder).seconds(chunk) *
        static_cast<double>(ceil_div(workload().prompt_tokens, chunk));
    // Making a copy takes about a pass. A server does that once for all its requests.
    if (size_of_copy(model_of(candidate)).bytes > 0 && !workload().pool_tokens)
      start_seconds += check.seconds(1);
    const double token_seconds =
        candidate.has_draft() ? forecast(candidate, sequences).token_seconds : check.seconds(sequences);
    return start_seconds + token_seconds * (workload().new_tokens - 1);
  }

  // With as many at once as the workload allows.
  [[nodiscard]] double request_seconds(const SpeculativePlan& candidate) const {
    return request_seconds(candidate, workload().concurrency);
  }

  // A draft in spare VRAM is judged by a lone client, since it costs a crowd nothing.
  [[nodiscard]] std::optional<SpeculativePlan> automatic_on_gpus(const SpeculativePlan& plain,
                                                                 const PlanRequest& request,
                                                                 uint64_t budget_bytes) const {
    const GpuPlan& without = plain.plan.models[0].gpu;
    if (!without.is_used() || without.overflows(model_)) return std::nullopt;
    const bool is_short = without.exceeds_vram(model_);
    const uint32_t sequences = is_short ? workload().concurrency : 1;
    const double plain_seconds = request_seconds(plain, sequences);
    return drafting_on_gpus(
        request, budget_bytes, sequences, [&](const SpeculativePlan& candidate, double seconds) {
          const GpuPlan& gpu = candidate.plan.models[0].gpu;
          const bool exceeds_vram = gpu.exceeds_vram(model_of(candidate));
          const bool displaces = gpu.holds_copy && exceeds_vram;
          return (is_short || !exceeds_vram) && gpu.team.is_used() == without.team.is_used() &&
                 seconds * (displaces ? kLeastCopyLead : kLeastFreeDraftLead) <= plain_seconds;
        });
  }

  [[nodiscard]] std::optional<SpeculativePlan> automatic(uint64_t budget_bytes) const {
    std::optional<SpeculativePlan> best = without_copy(request_, budget_bytes);
    if (!best) return std::nullopt;
    const double plain_seconds = request_seconds(*best);
    const ModelPlan& plain = best->plan.models[0];
    const bool overflows = plain.gpu.is_used() && plain.gpu.overflows_beyond_experts(model_);
    const bool streams =
        plain.streamed_bytes_per_pass > 0 || overflows || plain.gpu.link_bytes_per_pass() > 0;
    const uint32_t most = most_rows(budget_bytes, streams);
    for (uint32_t rows = most; rows > 0; rows /= 2) {
      std::optional<SpeculativePlan> plan = without_copy(with_rows(rows), budget_bytes);
      if (!plan || request_seconds(*plan) > plain_seconds * kMostRowLoss) continue;
      // A GPU's rates are not timed, so they are no ground for moving weights off it.
      if (plan->plan.models[0].gpu_weight_bytes < plain.gpu_weight_bytes / 100 * 99) continue;
      // Nor may guessing leave a GPU so short that the CPU, which rounds differently, must help.
      if (plain.gpu.least_vram_bytes == 0 && plan->plan.models[0].gpu.least_vram_bytes > 0) continue;
      best = std::move(plan);
      break;
    }
    // More rows meet more experts, so checking a mixture's guesses is never nearly free.
    if (!model_.mixtures.empty()) return best;
    const PlanRequest request = with_rows(most);
    if (has_own_kernels()) {
      std::optional<SpeculativePlan> drafting = automatic_on_gpus(*best, request, budget_bytes);
      return drafting ? std::move(drafting) : std::move(best);
    }
    if (!streams || !can_draft_for_itself(model_)) return best;
    double seconds_to_beat = plain_seconds / kLeastCopyLead;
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

bool can_speculate(const ModelDescription& model) { return !model.pooling; }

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
