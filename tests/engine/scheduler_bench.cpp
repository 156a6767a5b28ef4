#include "engine/scheduler_bench.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "support/support.h"

namespace snug {
namespace {

// Allows about half of the tokens, and which ones depends on all that came before.
class Scrambler final : public Constraint {
 public:
  explicit Scrambler(uint32_t vocabulary_size) : size_(vocabulary_size), mask_(ceil_div(size_, 64)) {}

  [[nodiscard]] std::unique_ptr<Constraint> copy() const override {
    return std::make_unique<Scrambler>(*this);
  }
  [[nodiscard]] uint64_t bytes() const override { return sizeof(*this); }
  std::span<const uint64_t> allowed_tokens() override {
    std::ranges::fill(mask_, 0);
    for (TokenId token = 0; token < size_; ++token)
      mask_[token / 64] |= uint64_t{allows(token)} << token % 64;
    return mask_;
  }
  bool advance(TokenId token) override {
    EXPECT_TRUE(allows(token)) << "the token was chosen under another mask";
    state_ = (state_ + token) * 0x9e3779b97f4a7c15;
    return true;
  }

 private:
  [[nodiscard]] bool allows(TokenId token) const {
    return token == state_ % size_ || (state_ >> (token % 40 + 20) & 1) != 0;
  }

  uint32_t size_;
  uint64_t state_ = 0x123456789abcdef;
  std::vector<uint64_t> mask_;
};

// The stem is 26 tokens short of the context.
JobOrder random_order(const TinyModel& tiny, const std::vector<TokenId>& stem, Crowd crowd, Random& random) {
  JobOrder order{.prompt =
                     tiny.random_tokens(random.from_to(1, random.one_of<size_t>({12, stem.size()})), random)};
  std::copy_n(stem.begin(), random.one_of<size_t>({0, order.prompt.size() / 2, order.prompt.size()}),
              order.prompt.begin());
  if (tiny.description.has_encoder()) order.decoder_start = 0;
  order.scores_prompt = !order.decoder_start && random.below(4) == 0;
  order.most_new_tokens = random.from_to(order.scores_prompt ? 0 : 1,
                                         std::min(stem.size() + 26 - order.prompt.size(), size_t{kContext}));
  order.sampling = {.temperature = random.one_of({0.0, 1.5}), .seed = random.bits()};
  order.penalties.frequency = random.one_of({0.0, 0.5});
  order.end_tokens = {random.below(tiny.description.vocabulary_size)};
  order.top_count = random.below(3);
  if (crowd == Crowd::without_rules) {
    if (random.below(3) == 0)
      order.constraint = std::make_shared<Scrambler>(tiny.description.vocabulary_size);
    return order;
  }
  if (random.below(4) == 0) order.rules = std::make_shared<TokenRules>(TokenRules{.no_repeat_ngram_size = 2});
  if (!order.scores_prompt && random.below(5) == 0) {
    order.beams.count = random.from_to(2, 4);
    order.top_count = 0;
    order.most_new_tokens = std::min(order.most_new_tokens, 24U);
  }
  return order;
}

Speculator* start_guessing(Bench& bench, const Guessing& guessing, cpu::Device& device) {
  Runner* draft_runner = bench.runner.model().draft_stages.empty() ? nullptr : &bench.runner;
  if (guessing.draft != nullptr) {
    bench.draft_plan = guessing.draft->plan(guessing.draft_streams ? 0 : 100, bench.plan.workload);
    draft_runner = &bench.draft_runner.emplace(guessing.draft->description, bench.draft_plan,
                                               guessing.draft->open(), device, bench.silent);
  }
  return &bench.speculator.emplace(
      bench.runner, Speculator::Settings{guessing.check_cost, draft_runner, guessing.draft_cost, false});
}

}  // namespace

Bench::Bench(TinyModel& tiny, uint32_t concurrency, uint32_t pool_tokens, cpu::Device& device,
             uint32_t context_tokens, uint32_t resident_percent, const std::optional<Guessing>& guessing,
             bool keeps_last_sequence)
    : Bench(tiny,
            tiny.plan(resident_percent,
                      workload_of(concurrency, pool_tokens, context_tokens, guessing.has_value())),
            {}, device, guessing, keeps_last_sequence) {}

Workload Bench::workload_of(uint32_t concurrency, uint32_t pool_tokens, uint32_t context_tokens,
                            bool guesses) {
  return {.context_tokens = context_tokens,
          .encoder_tokens = context_tokens,
          .decoder_tokens = context_tokens,
          .concurrency = concurrency,
          .logit_rows = 3,
          .guess_rows = guesses ? kMostGuesses : 0,
          .pass_rows = 40,
          .pool_tokens = pool_tokens,
          .guessing_sequences = guesses ? concurrency : 0};
}

Bench::Bench(TinyModel& tiny, ModelPlan model_plan, std::span<gpu::Accelerator* const> gpus,
             cpu::Device& device, const std::optional<Guessing>& guessing, bool keeps_last_sequence)
    : plan(std::move(model_plan)),
      runner(tiny.description, plan, tiny.open(), device, silent, gpus),
      scheduler(runner,
                {plan.workload.concurrency, 8, keeps_last_sequence, [this](const Job&) { ++ended_count; },
                 false, plan.workload.concurrency > 4 ? 2U : 1U},
                guessing ? start_guessing(*this, *guessing, device) : nullptr) {}

std::shared_ptr<Job> Bench::add(const JobOrder& order) { return add_request(order, order.beams.count)[0]; }

Jobs Bench::add_request(const JobOrder& order, size_t count) {
  Jobs jobs;
  while (jobs.size() < count) jobs.push_back(std::make_shared<Job>(order));
  scheduler.add(jobs);
  return jobs;
}

std::shared_ptr<Job> Bench::finish(const JobOrder& order) {
  std::shared_ptr<Job> job = add(order);
  while (!scheduler.is_idle()) scheduler.step();
  return job;
}

std::vector<std::shared_ptr<Job>> Bench::serve_crowd(const TinyModel& tiny, size_t job_count, Random& random,
                                                     Crowd crowd) {
  const std::vector<TokenId> stem = tiny.random_tokens(plan.context_tokens - 26, random);
  std::vector<std::shared_ptr<Job>> jobs;
  for (size_t steps = 0; steps < 20'000 && (jobs.size() < job_count || !scheduler.is_idle()); ++steps) {
    while (jobs.size() < job_count && random.below(5) == 0)
      jobs.push_back(add(random_order(tiny, stem, crowd, random)));
    if (!jobs.empty() && random.below(25) == 0) jobs[random.below(jobs.size())]->cancel();
    scheduler.step();
  }
  EXPECT_EQ(ended_count, job_count) << "some job does not get on";
  return jobs;
}

std::vector<std::pair<TokenId, float>> results_of(const Job& job, size_t new_tokens) {
  std::vector<std::pair<TokenId, float>> results;
  const size_t first = job.order().scores_prompt ? 1 : job.answer_start();
  for (size_t position = first; position < job.answer_start() + new_tokens; ++position) {
    results.emplace_back(job.choice_at(position).token, job.choice_at(position).logprob);
    for (const Choice choice : job.top_at(position)) results.emplace_back(choice.token, choice.logprob);
  }
  return results;
}

std::vector<std::pair<TokenId, float>> results_by_hand(Runner& runner, const JobOrder& order) {
  Sampler sampler(runner.model().vocabulary_size);
  Sequence sequence = runner.new_sequence();
  std::vector<TokenId> tokens = order.prompt;
  std::vector<std::pair<TokenId, float>> results;
  while (results.size() < order.most_new_tokens) {
    sequence.aim_at(tokens.size());
    const Step step{&sequence, std::span(tokens).subspan(sequence.tokens().size(), 1), 1};
    const std::span<float> logits = logits_of(runner, runner.forward({&step, 1}), 0);
    if (sequence.tokens().size() < tokens.size()) continue;
    const Choice choice = sampler.choose(logits, tokens, order.sampling);
    tokens.push_back(choice.token);
    results.emplace_back(choice.token, choice.logprob);
  }
  return results;
}

void expect_answers_as_alone(const std::vector<std::shared_ptr<Job>>& jobs,
                             const std::function<Bench()>& new_bench) {
  for (const std::shared_ptr<Job>& job : jobs) {
    const Job::Progress progress = job->progress();
    ASSERT_TRUE(progress.ending != Ending::none && progress.ending != Ending::failed);
    ASSERT_TRUE(progress.ending != Ending::cancelled || job->is_cancelled());
    if (progress.ending == Ending::cancelled && progress.new_tokens == 0) continue;
    const std::shared_ptr<Job> alone = new_bench().finish(job->order());
    ASSERT_TRUE(progress.ending == Ending::cancelled || progress.new_tokens == alone->progress().new_tokens);
    ASSERT_EQ(results_of(*job, progress.new_tokens), results_of(*alone, progress.new_tokens));
  }
}

}  // namespace snug
