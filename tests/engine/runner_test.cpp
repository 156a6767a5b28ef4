#include <sched.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "engine/allocations.h"
#include "engine/scheduling/scheduler.h"
#include "engine/tiny_model.h"
#include "support/support.h"

namespace snug {
namespace {

using Tokens = std::vector<TokenId>;
using Bits = std::vector<uint32_t>;  // Of rows of logits, one after another.

constexpr Sampling kEverySetting = {0.8, 20, 0.9, 0.01, 1.3, 7};

void append_bits(Runner& runner, PassId pass, size_t count, Bits& bits) {
  for (size_t row = 0; row < count; ++row) {
    for (const float logit : logits_of(runner, pass, row)) {
      ASSERT_TRUE(std::isfinite(logit));
      bits.push_back(std::bit_cast<uint32_t>(logit));
    }
  }
}

// A tiny model, loaded.
struct Loaded {
  Loaded(TinyModel& tiny, ModelPlan model_plan, cpu::Device& device)
      : model(tiny.description),
        plan(std::move(model_plan)),
        runner(model, plan, tiny.open(), device, silent) {}

  // An encoder, if there is one, reads `prompt`.
  void start(Sequence& sequence, std::span<const TokenId> prompt) {
    const Step step{&sequence, prompt};
    if (model.has_encoder()) runner.encode({&step, 1});
  }

  // The logits of every token.
  Bits feed(Sequence& sequence, std::span<const TokenId> tokens, size_t tokens_at_once = 16) {
    Bits bits;
    for (size_t first = 0; first < tokens.size(); first += tokens_at_once) {
      const auto count = static_cast<uint32_t>(std::min(tokens_at_once, tokens.size() - first));
      const Step step{&sequence, tokens.subspan(first, count), count};
      append_bits(runner, runner.forward({&step, 1}), count, bits);
    }
    return bits;
  }

  Bits alone(const Tokens& tokens, size_t tokens_at_once = 16) {
    Sequence sequence = runner.new_sequence();
    start(sequence, tokens);
    return feed(sequence, tokens, tokens_at_once);
  }

  [[nodiscard]] Bits rows_of(const Bits& bits, size_t first, size_t count) const {
    const uint32_t* const start = &bits[first * model.vocabulary_size];
    return {start, start + count * model.vocabulary_size};
  }

  Reporter silent;
  const ModelDescription& model;
  ModelPlan plan;
  Runner runner;
};

class Engine : public testing::Test {
 protected:
  Random random{6};
  cpu::Device device{*cpu::usable_kernels().back(), 3};
};

// Keeps the compiler from leaving an allocation out.
void* used(void* block) {
  __asm__ volatile("" : : "r"(block));
  return block;
}

TEST(AllocationCounter, SeesEveryKindOnEveryThread) {
  struct alignas(256) Aligned {};
  EXPECT_EQ(allocations_in([] {}), 0U);
  EXPECT_EQ(allocations_in([] { std::free(used(std::malloc(1))); }), 1U);
  EXPECT_EQ(allocations_in([] { std::free(used(std::calloc(1, 1))); }), 1U);
  EXPECT_EQ(allocations_in([] { used(std::make_unique<int>().get()); }), 1U);
  EXPECT_EQ(allocations_in([] { used(std::make_unique<Aligned>().get()); }), 1U);

  std::atomic<int> stage = 0;
  const Thread other([&] {
    for (stage = 1; stage != 2;) sched_yield();
    std::free(used(std::malloc(1)));
    for (stage = 3; stage != 4;) sched_yield();
  });
  while (stage != 1) sched_yield();
  EXPECT_EQ(allocations_in([&] {
              for (stage = 2; stage != 3;) sched_yield();
            }),
            1U);
  stage = 4;
}

TEST_F(Engine, AllocatesNothingOnceLoaded) {
  for (const std::string_view shape : kTinyShapes) {
    TinyModel tiny(shape);
    for (const uint32_t resident_percent : {0, 50, 100}) {
      Loaded loaded(tiny, tiny.plan(resident_percent), device);
      EXPECT_EQ(loaded.plan.streamed_bytes_per_pass + loaded.plan.streamed_encoder_bytes == 0,
                resident_percent == 100);
      Sequence first = loaded.runner.new_sequence();
      Sequence second = loaded.runner.new_sequence();
      const Tokens prompt = tiny.random_tokens(tiny.description.has_encoder() ? 48 : 55, random);
      const std::span<const TokenId> few = std::span(prompt).first(9);
      Scheduler scheduler(loaded.runner, {});
      const auto job = std::make_shared<Job>(
          JobOrder{.prompt = prompt,
                   .decoder_start = tiny.description.has_encoder() ? std::optional(0U) : std::nullopt,
                   .most_new_tokens = 4,
                   .sampling = kEverySetting});
      scheduler.add({&job, 1});
      size_t kept_tokens = 0;
      const auto work = [&] {
        while (!scheduler.is_idle()) scheduler.step();
        loaded.start(first, few);
        loaded.start(second, few);
        const Step alone{&first, few};
        loaded.runner.forward({&alone, 1});
        first.roll_back_to(3);
        kept_tokens = first.tokens().size();
        const Step steps[] = {{&first, few, 2}, {&second, few, 9}};
        loaded.runner.forward(steps);
      };
      EXPECT_EQ(allocations_in(work), 0U) << shape << ", " << resident_percent << "% resident";
      EXPECT_EQ(first.tokens().size(), kept_tokens + 9);
      EXPECT_EQ(job->progress().new_tokens, 4U);
    }
  }
}

TEST_F(Engine, GivesTheSameBitsForAnyBudgetChunkAndThreads) {
  for (const cpu::Kernels* kernels : cpu::usable_kernels()) {
    cpu::Device one_thread(*kernels, 1);
    cpu::Device three_threads(*kernels, 3);
    for (const std::string_view shape : kTinyShapes) {
      TinyModel tiny(shape);
      const Tokens tokens = tiny.random_tokens(40, random);
      const Bits expected = Loaded(tiny, tiny.plan(100), one_thread).alone(tokens, 40);
      EXPECT_TRUE(Loaded(tiny, tiny.plan(0), three_threads).alone(tokens, 17) == expected)
          << kernels->name << shape;
      EXPECT_TRUE(Loaded(tiny, tiny.plan(40), one_thread).alone(tokens, 7) == expected)
          << kernels->name << shape;
      EXPECT_TRUE(Loaded(tiny, tiny.plan(80), three_threads).alone(tokens, 1) == expected)
          << kernels->name << shape;
    }
  }
}

TEST_F(Engine, GivesARaggedBatchTheBitsOfEachSequenceAlone) {
  for (const std::string_view shape : kTinyShapes) {
    TinyModel tiny(shape);
    Loaded loaded(tiny, tiny.plan(50), device);
    const Tokens tokens[] = {tiny.random_tokens(30, random), tiny.random_tokens(1, random),
                             tiny.random_tokens(17, random)};
    const Bits expected[] = {loaded.alone(tokens[0]), loaded.alone(tokens[1]), loaded.alone(tokens[2])};
    for (int round = 0; round < 4; ++round) {
      Sequence sequences[] = {loaded.runner.new_sequence(), loaded.runner.new_sequence(),
                              loaded.runner.new_sequence()};
      const Step prompts[] = {
          {&sequences[0], tokens[0]}, {&sequences[1], tokens[1]}, {&sequences[2], tokens[2]}};
      if (tiny.description.has_encoder()) loaded.runner.encode(prompts);
      while (sequences[0].tokens().size() < tokens[0].size()) {
        std::vector<Step> steps;
        Bits wanted;
        for (const uint32_t index : random.permutation(3)) {
          const size_t done = sequences[index].tokens().size();
          const uint32_t count = std::min<uint32_t>(random.from_to(1, 12), tokens[index].size() - done);
          const uint32_t logit_rows = random.from_to(0, count);
          if (count == 0) continue;
          steps.push_back({&sequences[index], std::span(tokens[index]).subspan(done, count), logit_rows});
          if (logit_rows == 0) continue;
          for (const uint32_t bits : loaded.rows_of(expected[index], done + count - logit_rows, logit_rows))
            wanted.push_back(bits);
        }
        Bits batched;
        append_bits(loaded.runner, loaded.runner.forward(steps),
                    wanted.size() / tiny.description.vocabulary_size, batched);
        ASSERT_TRUE(batched == wanted) << shape;
      }
    }
  }
}

// Moves the last block's state to a pool of its own, which must change no answer.
void split_state_in_two(ModelDescription& model) {
  model.states[0].layer_count = 1;
  model.states.push_back(model.states[0]);
  Graph& block = model.stages[2];
  Graph moved(block.input().width);
  for (Operation operation : block.operations()) {
    if (auto* const remember = std::get_if<KvWrite>(&operation.action)) remember->state = {1, 0};
    if (auto* const attend = std::get_if<Attend>(&operation.action)) attend->state = {1, 0};
    moved.append(operation.action, operation.inputs, operation.output.width);
  }
  block = moved;
}

TEST_F(Engine, KeepsEachKindOfStateInItsOwnPool) {
  TinyModel tiny(kTinyLlama);
  const Tokens tokens = tiny.random_tokens(40, random);
  const Bits expected = Loaded(tiny, tiny.plan(100), device).alone(tokens);
  split_state_in_two(tiny.description);
  const ModelPlan plan = tiny.plan(100);
  ASSERT_EQ(plan.state_pages.size(), 2U);
  EXPECT_TRUE(Loaded(tiny, plan, device).alone(tokens) == expected);
}

TEST_F(Engine, RollsBackAndReusesPagesWithoutATrace) {
  TinyModel two_pools(kTinyLlama);
  split_state_in_two(two_pools.description);
  TinyModel with_encoder(kTinyT5);
  for (TinyModel* tiny : {&two_pools, &with_encoder}) {
    Loaded loaded(*tiny, tiny->plan(50), device);
    const Tokens tokens = tiny->random_tokens(48, random);
    const Bits expected = loaded.alone(tokens);
    Sequence sequence = loaded.runner.new_sequence();
    Sequence neighbour = loaded.runner.new_sequence();
    loaded.start(neighbour, tiny->random_tokens(20, random));
    loaded.start(sequence, tokens);
    // As a draft is tried and rejected. The neighbour takes the pages that this frees, and soils them.
    for (size_t done = 0; done < tokens.size(); done += 4) {
      loaded.feed(sequence, tiny->random_tokens(random.from_to(1, 16), random));
      sequence.roll_back_to(done);
      neighbour.roll_back_to(random.below(neighbour.tokens().size()));
      loaded.feed(neighbour,
                  tiny->random_tokens(std::min<size_t>(20, 64 - neighbour.tokens().size()), random));
      ASSERT_TRUE(loaded.feed(sequence, std::span(tokens).subspan(done, 4)) ==
                  loaded.rows_of(expected, done, 4))
          << tiny->description.architecture << ", from token " << done;
    }
  }
}

TEST(Sequence, TakesPagesFromAllPoolsOrFromNone) {
  using Sort = PagePool::Sort;
  std::vector<PagePool> pools = {{4, Sort::whole}, {3, Sort::whole}, {2, Sort::of_encoder}};
  const auto free_pages = [&] {
    return std::vector{pools[0].free_count(), pools[1].free_count(), pools[2].free_count()};
  };
  using Counts = std::vector<size_t>;
  {
    Sequence sequence(pools, 100);
    EXPECT_FALSE(sequence.restart_for_encoder(2 * kPageTokens + 1));
    ASSERT_TRUE(sequence.restart_for_encoder(1));
    ASSERT_TRUE(sequence.make_room(kPageTokens + 1));
    sequence.append(Tokens(kPageTokens + 1));
    EXPECT_EQ(free_pages(), (Counts{2, 1, 1}));
    EXPECT_FALSE(sequence.make_room(2 * kPageTokens));
    EXPECT_EQ(free_pages(), (Counts{2, 1, 1}));
    sequence.roll_back_to(kPageTokens);
    EXPECT_EQ(free_pages(), (Counts{3, 2, 1}));
  }
  EXPECT_EQ(free_pages(), (Counts{4, 3, 2}));
  EXPECT_FALSE(Sequence(pools, 5).make_room(6));
}

TEST_F(Engine, RunsTwoModelsOfOnePlanOnOneDevice) {
  TinyModel first(kTinyGptq);
  TinyModel second(kTinyGpt2);
  const Tokens tokens = first.random_tokens(12, random);
  const Bits expected[] = {Loaded(first, first.plan(100), device).alone(tokens),
                           Loaded(second, second.plan(100), device).alone(tokens)};
  PlanRequest request{{{&first.description, kTinyWorkload}, {&second.description, kTinyWorkload}}, 3};
  // The floor is in whole MiB, which would hold both. Using up the slack makes them stream.
  const uint64_t budget_bytes = smallest_budget_bytes(request);
  while (smallest_budget_bytes(request) == budget_bytes) request.held_bytes += 8 * kKiB;
  request.held_bytes -= 8 * kKiB;
  const Plan plan = *make_plan(request, budget_bytes);
  EXPECT_GT(plan.models[0].streamed_bytes_per_pass, 0U);
  EXPECT_GT(plan.models[1].streamed_bytes_per_pass, 0U);

  Loaded loaded[] = {{first, plan.models[0], device}, {second, plan.models[1], device}};
  Sequence sequences[] = {loaded[0].runner.new_sequence(), loaded[1].runner.new_sequence()};
  for (size_t done = 0; done < tokens.size(); done += 3) {
    for (const size_t turn : {0, 1}) {
      EXPECT_TRUE(loaded[turn].feed(sequences[turn], std::span(tokens).subspan(done, 3)) ==
                  loaded[turn].rows_of(expected[turn], done, 3));
    }
  }
}

TEST_F(Engine, ReadsEachStreamedByteOnceAPass) {
  constexpr uint64_t kRequests = 4;
  for (const std::string_view shape : kTinyShapes) {
    if (shape == kTinyDeepSeek) continue;  // It reads one matrix twice.
    TinyModel tiny(shape);
    Loaded loaded(tiny, tiny.plan(0), device);
    const ModelPlan& plan = loaded.plan;
    uint64_t largest_tile_bytes = 0;
    for (WeightId id = 0; id < plan.placements.size(); ++id) {
      largest_tile_bytes = std::max(
          largest_tile_bytes, tiny.description.weights[id].line_bytes() * plan.placements[id].lines_in(0));
    }
    tiny.read_bytes = 0;
    for (uint64_t request = 0; request < kRequests; ++request) loaded.alone({1});
    // Beyond that come rows of tables, and a ring's worth of reading ahead for a pass that did not follow.
    const uint64_t needed_bytes = kRequests * (plan.streamed_bytes_per_pass + plan.streamed_encoder_bytes);
    const uint64_t false_starts = tiny.description.has_encoder() ? kRequests : 1;
    EXPECT_GE(tiny.read_bytes + kRequests * plan.placements.size(), needed_bytes) << shape;
    EXPECT_LE(tiny.read_bytes,
              needed_bytes + kRequests * 256 + false_starts * plan.ring_slots * largest_tile_bytes)
        << shape;
  }
}

// Fails the first read, then the second, and so on, through loading and two passes.
void expect_recovery_from_each_read(std::string_view shape, cpu::Device& device, bool lasts) {
  TinyModel tiny(shape);
  const Tokens tokens = {3, 1, 4};
  const ModelPlan plan = tiny.plan(shape == kTinyHybrid ? 70 : 30);
  const Bits expected = Loaded(tiny, plan, device).alone(tokens, 2);
  const uint64_t read_count = tiny.read_count;
  uint64_t failed_loads = 0;
  uint64_t failed_passes = 0;
  for (uint64_t read = 0; read < read_count; ++read) {
    SCOPED_TRACE(fmt::format("{}: read {}", tiny.description.architecture, read));
    tiny.read_count = 0;
    tiny.first_failing_read = read;
    tiny.end_of_failing_reads = lasts ? TinyModel::kNever : read + 1;
    std::optional<Loaded> loaded;
    try {
      loaded.emplace(tiny, plan, device);
      // A read that was only ahead of need may fail without harm.
      ASSERT_TRUE(loaded->alone(tokens, 2) == expected);
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::failed);
      ASSERT_STREQ(error.what(), "the disk let us down");
      ++(loaded ? failed_passes : failed_loads);
    }
    tiny.first_failing_read = TinyModel::kNever;
    ASSERT_TRUE(!loaded || loaded->alone(tokens, 2) == expected);
  }
  EXPECT_GT(failed_loads, 0U);
  EXPECT_GT(failed_passes, 0U);
}

TEST_F(Engine, RecoversFromAnyOneFailedRead) {
  for (const std::string_view shape : {kTinyLlama, kTinyGptq, kTinyT5, kTinyHybrid})
    expect_recovery_from_each_read(shape, device, false);
}

TEST_F(Engine, RecoversAsSoonAsAFailingDiskDoes) {
  for (const std::string_view shape : {kTinyLlama, kTinyGptq, kTinyT5})
    expect_recovery_from_each_read(shape, device, true);
}

TEST_F(Engine, LeavesASequenceAsItWasWhenAPassFails) {
  TinyModel tiny(kTinyGptq);
  Loaded loaded(tiny, tiny.plan(0), device);
  const Tokens tokens = tiny.random_tokens(20, random);
  const Bits expected = loaded.alone(tokens);
  Sequence sequence = loaded.runner.new_sequence();
  loaded.feed(sequence, std::span(tokens).first(15));
  // Late enough for the first block to have written its state.
  tiny.first_failing_read = tiny.read_count + 20;
  EXPECT_TRUE(
      fails_with(ErrorKind::failed, {"disk"}, [&] { loaded.feed(sequence, tiny.random_tokens(5, random)); }));
  tiny.first_failing_read = TinyModel::kNever;
  ASSERT_EQ(sequence.tokens().size(), 15U);
  EXPECT_TRUE(loaded.feed(sequence, std::span(tokens).subspan(15)) == loaded.rows_of(expected, 15, 5));
}

TEST(TileRing, GivesTheRightBytesInAnyOrderWhateverWasPrefetched) {
  TinyModel tiny(kTinyGptq);
  const std::vector<Weight>& weights = tiny.description.weights;
  const ModelPlan plan = tiny.plan(30);
  const WeightFiles files = tiny.open();
  using TileName = std::pair<WeightId, uint32_t>;
  std::vector<TileName> streamed;
  for (WeightId id = 0; id < weights.size(); ++id) {
    for (uint32_t tile = 0; tile < plan.placements[id].tile_count(); ++tile) {
      if (!plan.placements[id].is_resident(tile)) streamed.emplace_back(id, tile);
    }
  }
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Random random(seed);
    Arena arena(plan.ring_slots * plan.slot_bytes);
    TileRing ring(tiny.description, plan, files, arena);
    ring.restart(TileRing::Wanted::streamed, plan.placements);
    std::vector<std::pair<TileName, const std::byte*>> held;
    for (int turn = 0; turn < 400; ++turn) {
      while (random.below(2) == 0) ring.prefetch(streamed[random.below(streamed.size())].first);
      const TileName wanted = streamed[random.below(streamed.size())];
      if (std::ranges::none_of(held, [&](const auto& tile) { return tile.first == wanted; })) {
        held.emplace_back(wanted, ring.acquire(wanted.first, wanted.second));
      }
      // Checked on release, so that a read that landed on a held tile shows too.
      while (held.size() == plan.ring_slots || (!held.empty() && random.below(2) == 0)) {
        std::swap(held[random.below(held.size())], held.back());
        const auto [id, tile] = held.back().first;
        const FileRange range =
            weights[id].range_of(plan.placements[id].first_line(tile), plan.placements[id].lines_in(tile));
        ASSERT_EQ(
            std::memcmp(held.back().second, &tiny.files[range.file][range.offset_bytes], range.size_bytes), 0)
            << "seed " << seed << ", turn " << turn;
        ring.release(id, tile);
        held.pop_back();
      }
    }
  }
}

}  // namespace
}  // namespace snug
