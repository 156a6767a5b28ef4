#include "engine/scheduling/scheduler.h"

#include <algorithm>

#include "engine/scheduler_bench.h"
#include "support/support.h"

namespace snug {
namespace {

class Scheduling : public testing::Test {
 protected:
  cpu::Device device{*cpu::usable_kernels().back(), 1};
  TinyModel llama{kTinyLlama};
  Random random{3};
};

TEST_F(Scheduling, SimulatedCrowdsGetTheAnswersThatTheyWouldAlone) {
  for (const uint64_t seed : {1, 2, 3, 4}) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    random = Random(seed);
    TinyModel tiny(seed % 2 == 0 ? kTinyT5 : kTinyLlama);
    Bench bench(tiny, 6, seed <= 2 ? kContext : 2 * kContext, device);
    const std::vector<std::shared_ptr<Job>> jobs = bench.serve_crowd(tiny, 40, random);
    const Scheduler::Counts counts = bench.scheduler.counts();
    EXPECT_EQ(counts.held_pages, 0U);
    EXPECT_GT(counts.pauses, 0U);
    EXPECT_EQ(counts.cached_tokens > 0, !tiny.description.has_encoder());
    expect_answers_as_alone(jobs, [&] { return Bench(tiny, 1, kContext, device); });
  }
}

TEST_F(Scheduling, GivesTheTokensOfAPlainLoop) {
  const JobOrder order{.prompt = llama.random_tokens(50, random),
                       .most_new_tokens = 20,
                       .sampling = {.temperature = 1, .seed = 9}};
  const std::shared_ptr<Job> job = Bench(llama, 4, 200, device).finish(order);
  Bench other(llama, 1, kContext, device);
  EXPECT_EQ(results_of(*job, 20), results_by_hand(other.runner, order));
}

TEST_F(Scheduling, ScoresAPromptFromAnyPositionOn) {
  JobOrder order{.prompt = llama.random_tokens(70, random), .scores_prompt = true};
  const std::shared_ptr<Job> whole = Bench(llama, 1, kContext, device).finish(order);
  for (order.first_scored = 2; order.first_scored < 70; order.first_scored += 13) {
    const std::shared_ptr<Job> part = Bench(llama, 1, kContext, device).finish(order);
    for (size_t position = order.first_scored; position < 70; ++position)
      ASSERT_EQ(part->choice_at(position).logprob, whole->choice_at(position).logprob) << order.first_scored;
  }
}

TEST_F(Scheduling, ContinuesAPromptTheSameWhateverWasKept) {
  Bench bench(llama, 1, kContext, device, kContext, 100, {}, true);
  const auto answer = [&](const std::vector<TokenId>& prompt, size_t kept_tokens) {
    const auto job =
        bench.finish({.prompt = prompt, .most_new_tokens = 8, .sampling = {0.8, 20, 0.9, 0.01, 1.3, 7}});
    EXPECT_EQ(job->cached_tokens, kept_tokens);
    return results_of(*job, 8);
  };
  const std::vector<TokenId> prompt = llama.random_tokens(50, random);
  std::vector<TokenId> other = prompt;
  other[20] = (other[20] + 1) % llama.description.vocabulary_size;
  const auto expected = answer(prompt, 0);
  EXPECT_EQ(answer(prompt, 49), expected);
  answer(other, 20);
  EXPECT_EQ(answer(prompt, 20), expected);
}

TEST_F(Scheduling, StartsJobsWithoutRoomForTheirWorstCaseAndInOrder) {
  Bench bench(llama, 8, 16 * kPageTokens, device);
  std::vector<std::shared_ptr<Job>> jobs;
  while (jobs.size() < 10)
    jobs.push_back(bench.add({.prompt = llama.random_tokens(3, random), .most_new_tokens = kContext - 3}));
  bench.scheduler.step();
  EXPECT_EQ(bench.scheduler.counts().running, 8U);
  while (!bench.scheduler.is_idle()) {
    bench.scheduler.step();
    ASSERT_TRUE(std::ranges::is_sorted(jobs, std::greater(),
                                       [](const auto& job) { return job->progress().new_tokens; }));
  }
  EXPECT_EQ(jobs.back()->progress().new_tokens, kContext - 3);
}

TEST_F(Scheduling, ALongPromptStallsNeitherAStreamNorAShortPrompt) {
  Bench bench(llama, 4, 4 * kContext, device);
  const auto stream = bench.add({.prompt = {1}, .most_new_tokens = 50});
  bench.scheduler.step();
  const auto long_one = bench.add({.prompt = llama.random_tokens(80, random), .most_new_tokens = 1});
  const auto short_one = bench.add({.prompt = {2, 3}, .most_new_tokens = 1});
  for (uint32_t step = 1; step <= 10; ++step) {
    bench.scheduler.step();
    EXPECT_EQ(stream->progress().new_tokens, step + 1);
    EXPECT_EQ(short_one->progress().new_tokens, 1U);
    EXPECT_EQ(long_one->progress().new_tokens, 0U) << "it gets at most 8 rows a pass";
  }
}

TEST_F(Scheduling, ReusesWholePagesUntilOthersDisplaceThem) {
  Bench bench(llama, 2, kContext, device);
  const JobOrder order{.prompt = llama.random_tokens(3 * kPageTokens, random), .most_new_tokens = 1};
  EXPECT_EQ(bench.finish(order)->cached_tokens, 0U);
  EXPECT_EQ(bench.finish(order)->cached_tokens, 2 * kPageTokens) << "its last token must run";
  // Five of the six pages. The end of the prefix goes first.
  bench.finish({.prompt = llama.random_tokens(5 * kPageTokens, random), .most_new_tokens = 1});
  EXPECT_EQ(bench.finish(order)->cached_tokens, kPageTokens);
}

TEST_F(Scheduling, AFailedReadEndsOnlyTheJobsInItsPass) {
  Bench bench(llama, 1, kContext, device);
  const JobOrder order{.prompt = llama.random_tokens(20, random), .most_new_tokens = 4};
  const auto unlucky = bench.add(order);
  const auto next = bench.add(order);
  llama.first_failing_read = 0;
  bench.scheduler.step();
  llama.first_failing_read = TinyModel::kNever;
  EXPECT_EQ(unlucky->progress().ending, Ending::failed);
  EXPECT_EQ(unlucky->failure, "the disk let us down");
  while (!bench.scheduler.is_idle()) bench.scheduler.step();
  EXPECT_EQ(results_of(*next, 4), results_of(*Bench(llama, 1, kContext, device).finish(order), 4));
}

}  // namespace
}  // namespace snug
