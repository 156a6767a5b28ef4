#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/scheduling/scheduler.h"
#include "engine/speculation/speculator.h"
#include "engine/tiny_model.h"

namespace snug {

inline constexpr uint32_t kContext = 96;

// Guesses come from the draft, or else the model's copy if it has one, and from the text.
struct Guessing {
  PassCost check_cost{1, 0.001};
  TinyModel* draft = nullptr;
  PassCost draft_cost{0.01, 0};
  bool draft_streams = false;
};

// Some of its jobs have rules or beams, which the processor applies; or else some have a constraint.
enum class Crowd { with_rules, without_rules };

// A tiny model behind a scheduler.
struct Bench {
  Bench(TinyModel& tiny, uint32_t concurrency, uint32_t pool_tokens, cpu::Device& device,
        uint32_t context_tokens = kContext, uint32_t resident_percent = 50,
        const std::optional<Guessing>& guessing = {}, bool keeps_last_sequence = false);
  Bench(TinyModel& tiny, ModelPlan model_plan, std::span<gpu::Accelerator* const> gpus, cpu::Device& device,
        const std::optional<Guessing>& guessing = {}, bool keeps_last_sequence = false);
  static Workload workload_of(uint32_t concurrency, uint32_t pool_tokens, uint32_t context_tokens,
                              bool guesses);

  // For a search, the job that gets its best answer.
  std::shared_ptr<Job> add(const JobOrder& order);
  Jobs add_request(const JobOrder& order, size_t count);
  std::shared_ptr<Job> finish(const JobOrder& order);
  // Random jobs, many of which begin alike, arrive and are cancelled at random. Returns when all have ended.
  std::vector<std::shared_ptr<Job>> serve_crowd(const TinyModel& tiny, size_t job_count, Random& random,
                                                Crowd crowd = Crowd::with_rules);

  Reporter silent;
  ModelPlan plan;
  Runner runner;
  ModelPlan draft_plan;
  std::optional<Runner> draft_runner;
  std::optional<Speculator> speculator;
  size_t ended_count = 0;
  Scheduler scheduler;
};

// Every token and log-probability that a job has recorded, as far as `new_tokens`.
std::vector<std::pair<TokenId, float>> results_of(const Job& job, size_t new_tokens);

// What a plain loop over passes and the sampler gives, with no scheduler.
std::vector<std::pair<TokenId, float>> results_by_hand(Runner& runner, const JobOrder& order);

void expect_answers_as_alone(const std::vector<std::shared_ptr<Job>>& jobs,
                             const std::function<Bench()>& new_bench);

}  // namespace snug
