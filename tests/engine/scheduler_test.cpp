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
                       .sampling = {.temperature = 1, .repetition_penalty = 3, .seed = 9}};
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

TEST_F(Scheduling, RequestsShareTheSlotsEvenly) {
  Bench bench(llama, 6, 6 * kContext, device);
  const JobOrder order{.prompt = llama.random_tokens(3, random), .most_new_tokens = 60};
  const auto growing = [&](const Jobs& jobs) {
    std::vector<uint32_t> before;
    for (const auto& job : jobs) before.push_back(job->made());
    bench.scheduler.step();
    size_t count = 0;
    for (size_t index = 0; index < jobs.size(); ++index) count += jobs[index]->made() - before[index];
    return count;
  };
  const Jobs many = bench.add_request(order, 20);
  EXPECT_EQ(growing(many), 6U);
  const auto quick = bench.add({.prompt = {1}, .most_new_tokens = 1});
  EXPECT_EQ(growing(many), 5U);
  EXPECT_TRUE(quick->has_ended());
  const Jobs more = bench.add_request(order, 20);
  for (int step = 0; step < 3; ++step) bench.scheduler.step();
  EXPECT_EQ(growing(more), 3U);
  EXPECT_EQ(growing(many), 3U);
  EXPECT_EQ(bench.scheduler.counts().pauses, 3U) << "nobody is paused once the shares are even";
  while (!bench.scheduler.is_idle()) bench.scheduler.step();
  const auto alone = results_of(*Bench(llama, 1, kContext, device).finish(order), 60);
  for (const auto& job : many) ASSERT_EQ(results_of(*job, 60), alone);
}

TEST_F(Scheduling, ARequestThatHoldsAllOfSomethingMakesWay) {
  const JobOrder order{.prompt = llama.random_tokens(3, random), .most_new_tokens = 60};
  JobOrder search = order;
  search.beams.count = 4;
  struct Case {
    const char* holds;
    uint32_t slots, pages;
    const JobOrder& order;
    size_t jobs, most_steps;
  };
  for (const Case& one :
       {Case{"the pages", 16, 6, order, 16, 2}, Case{"the slots, as beams", 4, 24, search, 4, 2},
        Case{"the only slot", 1, 6, order, 16, 60}}) {
    Bench bench(llama, one.slots, one.pages * kPageTokens, device);
    bench.add_request(one.order, one.jobs);
    for (int step = 0; step < 20; ++step) bench.scheduler.step();
    const auto quick = bench.add({.prompt = llama.random_tokens(7, random), .most_new_tokens = 1});
    for (size_t step = 0; step < one.most_steps; ++step) bench.scheduler.step();
    EXPECT_EQ(quick->progress().ending, Ending::length) << one.holds;
  }
}

TEST_F(Scheduling, ASearchThatWaitsForSlotsHoldsNobodyUp) {
  const JobOrder quick{.prompt = {1}, .most_new_tokens = 1};
  // What runs first: its jobs and its beams.
  for (const auto& [jobs, beams] : {std::pair{1U, 1U}, {8U, 1U}, {4U, 4U}, {8U, 8U}}) {
    for (const uint32_t wide : {5U, 8U}) {
      Bench bench(llama, 8, 8 * kContext, device);
      const Jobs first =
          bench.add_request({.prompt = {2}, .most_new_tokens = 60, .beams = {.count = beams}}, jobs);
      bench.scheduler.step();
      bench.add({.prompt = {3}, .most_new_tokens = 60, .beams = {.count = wide}});
      bench.scheduler.step();
      const auto last = bench.add(quick);
      for (int step = 0; step < 3; ++step) bench.scheduler.step();
      EXPECT_TRUE(last->has_ended()) << jobs << " jobs of " << beams << " beams, then " << wide;
    }
  }
}

TEST_F(Scheduling, AnyMixOfWideRequestsGetsOnAtEachStep) {
  TinyModel t5(kTinyT5);
  TinyModel hybrid(kTinyHybrid);
  TinyModel windowed(kTinyGptOss);
  for (uint64_t seed = 0; seed < 48; ++seed) {
    random = Random(seed);
    TinyModel& tiny = *std::array{&llama, &t5, &hybrid, &windowed}[seed % 4];
    Bench bench(tiny, random.from_to(1, 8), random.one_of({kContext, 2 * kContext, 8 * kContext}), device,
                kContext, 100);
    Jobs answers;
    for (size_t idle_steps = 0, steps = 0; answers.size() < 6 || !bench.scheduler.is_idle(); ++steps) {
      if (answers.size() < 6 && (bench.scheduler.is_idle() || random.below(3) == 0)) {
        JobOrder order{.prompt = tiny.random_tokens(random.one_of<size_t>({1, 15, kContext - 8}), random),
                       .most_new_tokens = static_cast<uint32_t>(random.from_to(1, 8)),
                       .sampling = {.repetition_penalty = 2},
                       .beams = {.count = random.one_of({1U, 1U, 2U, 4U, 7U})}};
        if (tiny.description.has_encoder()) order.decoder_start = 0;
        answers.push_back(
            bench.add_request(order, order.beams.count * random.one_of<size_t>({1, 1, 3})).front());
      }
      const uint64_t passes = bench.scheduler.counts().passes;
      bench.scheduler.step();
      idle_steps = bench.scheduler.counts().passes == passes ? idle_steps + 1 : 0;
      ASSERT_TRUE(idle_steps < 3 && steps < 5000) << "seed " << seed;
    }
    EXPECT_EQ(bench.scheduler.counts().held_pages, 0U);
    expect_answers_as_alone(answers, [&] { return Bench(tiny, 7, 7 * kContext, device, kContext, 100); });
  }
}

TEST_F(Scheduling, SharesPagesOnlyWithinASalt) {
  Bench bench(llama, 2, 4 * kContext, device);
  JobOrder order{.prompt = llama.random_tokens(2 * kPageTokens + 1, random), .most_new_tokens = 1};
  for (const size_t cached_tokens : {0U, 2 * kPageTokens}) {
    for (order.cache_salt = 0; order.cache_salt < 3; ++order.cache_salt)
      EXPECT_EQ(bench.finish(order)->cached_tokens, cached_tokens) << order.cache_salt;
  }
}

TEST_F(Scheduling, BeamsGiveTheSameAnswerInAnyRoom) {
  for (const std::string_view shape : kTinyShapes) {
    TinyModel tiny(shape);
    JobOrder order{.prompt = tiny.random_tokens(37, random),
                   .most_new_tokens = 40,
                   .sampling = {.repetition_penalty = 1.5},
                   .penalties = {.frequency = 0.3},
                   .rules = std::make_shared<TokenRules>(TokenRules{.no_repeat_ngram_size = 2}),
                   .beams = {.count = 4}};
    if (tiny.description.has_encoder()) order.decoder_start = 0;
    Bench roomy(tiny, 4, 4 * kContext, device, kContext, 100);
    const auto expected = results_of(*roomy.finish(order), 40);
    EXPECT_EQ(roomy.scheduler.counts().held_pages, 0U);
    for (const uint32_t slots : {1, 3, 8})
      EXPECT_EQ(results_of(*Bench(tiny, slots, kContext, device, kContext, 100).finish(order), 40), expected)
          << shape << slots;
    EXPECT_EQ(results_of(*Bench(tiny, 1, kContext, device, kContext, 100, {}, true).finish(order), 40),
              expected)
        << shape;
  }
}

TEST_F(Scheduling, BeamsComputeThePromptOnceAndOnePassForEachToken) {
  for (const std::string_view shape : {kTinyLlama, kTinyT5}) {
    TinyModel tiny(shape);
    JobOrder order{
        .prompt = tiny.random_tokens(2 * kPageTokens, random), .most_new_tokens = 2, .beams = {.count = 4}};
    if (tiny.description.has_encoder()) order.decoder_start = 0;
    Bench bench(tiny, 4, 4 * kContext, device);
    bench.finish(order);
    EXPECT_EQ(bench.scheduler.counts().passes, 2U);
    EXPECT_LT(bench.scheduler.counts().prompt_tokens, 3 * kPageTokens);
  }
}

TEST_F(Scheduling, ASearchEndsWithAnyOfItsBeams) {
  const JobOrder order{
      .prompt = llama.random_tokens(9, random), .most_new_tokens = 30, .beams = {.count = 3}};
  for (const Ending ending : {Ending::cancelled, Ending::failed}) {
    Bench bench(llama, 2, 2 * kContext, device);
    const Jobs beams = bench.add_request(order, 3);
    for (int step = 0; step < 5; ++step) bench.scheduler.step();
    if (ending == Ending::cancelled) beams[2]->cancel();
    if (ending == Ending::failed) llama.first_failing_read = 0;
    for (int step = 0; step < 3; ++step) bench.scheduler.step();
    llama.first_failing_read = TinyModel::kNever;
    EXPECT_TRUE(bench.scheduler.is_idle());
    EXPECT_EQ(beams[0]->progress().ending, ending);
    EXPECT_EQ(beams[0]->progress().new_tokens, 0U) << "no answer is known before the end";
  }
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
