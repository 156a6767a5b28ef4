#include <algorithm>

#include "engine/allocations.h"
#include "engine/scheduler_bench.h"
#include "plan/copy_bits.h"
#include "support/support.h"

namespace snug {
namespace {

// Their rows are whole blocks, so that a copy really differs.
constexpr std::string_view kDense =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 32, "intermediate_size": 96, "vocab_size": 40,
       "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2)";
constexpr std::string_view kWindowed =
    R"("model_type": "mistral", "dtype": "float16", "hidden_size": 32, "intermediate_size": 64, "vocab_size": 40,
       "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 5)";
constexpr std::string_view kInputsFirst =
    R"("model_type": "gpt2", "n_embd": 32, "n_head": 2, "n_layer": 1, "vocab_size": 40, "n_positions": 256)";
constexpr std::string_view kWithEncoder =
    R"("model_type": "t5", "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "vocab_size": 40)";
constexpr std::string_view kTwoRopes =
    R"("model_type": "phi3", "hidden_size": 32, "intermediate_size": 32, "vocab_size": 40, "num_hidden_layers": 1,
       "num_attention_heads": 8, "max_position_embeddings": 256, "original_max_position_embeddings": 50,
       "rope_scaling": {"type": "longrope", "short_factor": [1, 1.1], "long_factor": [3, 5]})";
constexpr std::string_view kShapes[] = {kDense,    kWindowed,   kInputsFirst, kWithEncoder,
                                        kTwoRopes, kTinyGptOss, kTinyDeepSeek};

enum class Source { text, copy, draft };

void add_copy(TinyModel& tiny, uint64_t bytes) {
  ModelDescription& model = tiny.description;
  model = with_draft_copy(model, choose_copy_bits(model, copyable_matrices(model), bytes, false));
}

// It then reads bytes of its own, half of them zeros, so that a draft is often wrong.
void spoil(TinyModel& tiny, Weight& weight) {
  std::vector<std::byte>& file = tiny.files[weight.file];
  const size_t end = file.size();
  file.resize(end + weight.stored_bytes());
  std::copy_n(&file[weight.offset_bytes], weight.stored_bytes() / 2, &file[end]);
  weight.offset_bytes = end;
}

class Speculation : public testing::Test {
 protected:
  Bench plain(TinyModel& tiny) { return {tiny, 1, kContext, device}; }
  Bench guessing(TinyModel& tiny, const Guessing& how = {}) {
    return {tiny, 1, kContext, device, kContext, 0, how};
  }

  cpu::Device device{*cpu::usable_kernels().back(), 1};
  Random random{5};
  TinyModel dense{kDense};
  JobOrder order{.prompt = dense.random_tokens(6, random),
                 .most_new_tokens = kContext - 6,
                 .sampling = {.temperature = 1, .seed = 3}};
};

TEST_F(Speculation, CrowdsGetTheBitsThatTheyWouldAloneAndWithoutGuesses) {
  for (const std::string_view members : kShapes) {
    const std::string shape = std::string(members) + R"(, "hidden_size": 32)";
    for (const Source source : {Source::text, Source::copy, Source::draft}) {
      SCOPED_TRACE(fmt::format("source {} for {}", static_cast<int>(source), shape));
      TinyModel tiny(shape);
      TinyModel reference(shape);
      TinyModel draft(shape);
      if (source == Source::copy) {
        add_copy(tiny, random.below(16'000));
        spoil(tiny, tiny.description.weights.back());
      }
      spoil(draft, draft.description.weights[copyable_matrices(draft.description).back()]);
      Bench bench(tiny, 3, random.one_of({kContext, 2 * kContext}), device, kContext, random.one_of({0, 50}),
                  Guessing{.draft = source == Source::draft ? &draft : nullptr});
      const std::vector<std::shared_ptr<Job>> jobs = bench.serve_crowd(tiny, 15, random);
      const Scheduler::Counts counts = bench.scheduler.counts();
      EXPECT_EQ(counts.held_pages, 0U);
      EXPECT_GT(counts.accepted_tokens, 0U);
      EXPECT_GT(counts.guessed_tokens, counts.accepted_tokens);
      expect_answers_as_alone(jobs, [&] { return plain(reference); });
    }
  }
}

TEST_F(Speculation, AChatGivesTheSameBitsAndAllocatesNothing) {
  const std::shared_ptr<Job> expected = plain(dense).finish(order);
  add_copy(dense, 0);
  Bench bench(dense, 1, kContext, device, kContext, 0, Guessing(), true);
  // The second finds the state of the first, guesses and all.
  for (const uint32_t count : {20U, expected->order().most_new_tokens}) {
    order.most_new_tokens = count;
    const std::shared_ptr<Job> job = bench.add(order);
    EXPECT_EQ(allocations_in([&] {
                while (!bench.scheduler.is_idle()) bench.scheduler.step();
              }),
              0U);
    EXPECT_EQ(results_of(*job, count), results_of(*expected, count));
  }
  EXPECT_GT(bench.speculator->counts().accepted, 50U);
}

TEST_F(Speculation, ACopyReadsNothingAndSparesMostPasses) {
  add_copy(dense, kMiB);
  Bench bench = guessing(dense);
  dense.read_bytes = 0;
  bench.finish(order);
  const uint64_t passes = bench.scheduler.counts().passes;
  EXPECT_LT(passes, order.most_new_tokens / 8);
  // One pass more for what was read ahead, and one for rows of the embedding.
  EXPECT_LT(dense.read_bytes, (passes + 2) * bench.plan.streamed_bytes_per_pass);
}

TEST_F(Speculation, LeavesPagesThatOthersCanShare) {
  add_copy(dense, 0);
  Bench bench = guessing(dense);
  const std::shared_ptr<Job> first = bench.finish(order);
  const std::span<const TokenId> start = first->tokens_before(4 * kPageTokens + 1);
  const JobOrder next{.prompt = {start.begin(), start.end()}, .most_new_tokens = 5};
  const std::shared_ptr<Job> second = bench.finish(next);
  EXPECT_EQ(second->cached_tokens, 4 * kPageTokens);
  EXPECT_EQ(results_of(*second, 5), results_of(*plain(dense).finish(next), 5));
}

TEST_F(Speculation, GivesUpADraftThatIsUsuallyWrong) {
  TinyModel stranger(kInputsFirst);
  order.sampling.temperature = 0.05;
  order.penalties.frequency = 2;
  Bench bench = guessing(
      dense, {.check_cost = {1, 0.2}, .draft = &stranger, .draft_cost = {0.2, 0}, .draft_streams = true});
  // By what it reads, since guesses may also come from the text.
  const auto draft_passes = [&] { return stranger.read_bytes / bench.draft_plan.streamed_bytes_per_pass; };
  bench.finish(order);
  const uint64_t while_learning = draft_passes();
  EXPECT_GT(while_learning, 2U);
  for (int repeat = 0; repeat < 3; ++repeat) bench.finish(order);
  EXPECT_LT(draft_passes() - while_learning, 3 * order.most_new_tokens / 10);
}

TEST_F(Speculation, LooksUpOnlyWhatIsWorthItsRow) {
  order.biases = {{7, 100}};
  for (const double row_seconds : {0.01, 1.0}) {
    Bench bench = guessing(dense, {.check_cost = {1 - row_seconds, row_seconds}});
    bench.finish(order);
    const Scheduler::Counts counts = bench.scheduler.counts();
    EXPECT_TRUE(row_seconds < 1 ? counts.passes < 12 : counts.guessed_tokens == 0) << row_seconds;
  }
}

TEST_F(Speculation, ADamagedDraftChangesNothing) {
  TinyModel draft(kDense);
  for (std::vector<std::byte>& file : draft.files) std::ranges::fill(file, std::byte{0xff});
  order.sampling.top_p = 0.9;
  EXPECT_EQ(results_of(*guessing(dense, {.draft = &draft}).finish(order), 90),
            results_of(*plain(dense).finish(order), 90));
}

TEST_F(Speculation, EachFailedReadEndsInTheAnswerOrAnError) {
  order.most_new_tokens = 12;
  const std::shared_ptr<Job> expected = plain(dense).finish(order);
  add_copy(dense, 0);
  Bench bench = guessing(dense);
  size_t failures = 0;
  for (uint64_t read = 0; read < 200; read += 3) {
    dense.first_failing_read = dense.read_count + read;
    dense.end_of_failing_reads = dense.first_failing_read + (read % 2 == 0 ? 1 : 40);
    const std::shared_ptr<Job> job = bench.finish(order);
    const Job::Progress progress = job->progress();
    failures += progress.ending == Ending::failed ? 1 : 0;
    ASSERT_TRUE(progress.ending == Ending::failed || progress.new_tokens == 12);
    ASSERT_EQ(results_of(*job, progress.new_tokens), results_of(*expected, progress.new_tokens));
  }
  EXPECT_GT(failures, 0U);
}

TEST(Lookup, FindsTheLongestMatchAndOfThoseTheLatest) {
  const auto found = [](const std::vector<TokenId>& text, const std::vector<TokenId>& source = {}) {
    History history(text.size(), text.size());
    const Match match = find_match(text, history, source);
    return std::pair(match.length, match.length > 0 ? *match.next : 0);
  };
  using Found = std::pair<size_t, TokenId>;
  EXPECT_EQ(found({1, 2, 3}), Found(0, 0));
  EXPECT_EQ(found({1, 2, 7, 2, 8, 1, 2}), Found(2, 7));
  EXPECT_EQ(found({2, 7, 2, 8, 1, 2}), Found(1, 8));
  EXPECT_EQ(found({2, 7, 1, 2}, {1, 2, 9}), Found(2, 9));
  EXPECT_EQ(found({1, 2}, {1, 2}), Found(0, 0)) << "nothing follows it there";
  EXPECT_EQ(found(std::vector<TokenId>(100, 4)), Found(kLongestMatch, 4));
  EXPECT_EQ(found({1002, 7, 2}), Found(0, 0)) << "they only share a bucket";
  std::vector<TokenId> long_text = {1, 2, 3, 9};
  for (TokenId token = 10; token < 100'000; ++token) long_text.push_back(token % 400 == 0 ? 3 : token);
  long_text.insert(long_text.end(), {1, 2, 3});
  EXPECT_EQ(found(long_text), Found(3, 9)) << "however far back it is";
}

TEST(PassClock, LearnsWhatRowsCostThoughAllPassesSlowDown) {
  PassClock clock({1, 0.01});
  double level = 0.1;
  for (size_t pass = 0; pass < 200; ++pass, level *= 1.005) {
    const size_t rows = pass % 10 == 9 ? 4 : 1;
    clock.record(rows, level * (0.7 + 0.3 * static_cast<double>(rows)));
  }
  EXPECT_NEAR(clock.seconds(1), level, level / 10);
  EXPECT_NEAR(clock.row_seconds(1), 0.3 * level, level / 15);
}

TEST(PassClock, TriesAgainASizeThatWasSlowOnce) {
  PassClock clock({1, 0.01});
  clock.record(1, 1);
  clock.record(4, 50);
  EXPECT_GT(clock.row_seconds(1), 0.3);
  for (size_t pass = 0; pass < 500; ++pass) clock.record(1, 1);
  EXPECT_LT(clock.row_seconds(1), 0.05);
}

}  // namespace
}  // namespace snug
