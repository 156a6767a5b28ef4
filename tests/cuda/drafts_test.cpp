// Drafts that run on the GPU: top bytes, a rounded copy and another model.

#include <cmath>
#include <cstring>

#include "cuda/rig.h"
#include "engine/scheduler_bench.h"
#include "plan/copy_bits.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

// Its rows are whole steps, and so pack.
constexpr std::string_view kPacked =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 64, "intermediate_size": 64, "vocab_size": 24,
    "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "mlp_bias": true)";
constexpr std::string_view kSmall =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 16, "intermediate_size": 16,
    "vocab_size": 20, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1)";
constexpr uint32_t kShortContext = 40;

Workload workload_for(uint32_t concurrency) {
  return Bench::workload_of(concurrency, concurrency * kShortContext, kShortContext, true);
}

template <typename Change>
void change_matrices(TinyModel& tiny, const Change& change) {
  for (const WeightId id : copyable_matrices(tiny.description)) {
    const Weight& weight = tiny.description.weights[id];
    for (size_t byte = 0; byte < weight.stored_bytes(); byte += 2) {
      uint16_t bits = 0;
      std::memcpy(&bits, &tiny.files[weight.file][weight.offset_bytes + byte], 2);
      bits = change(bits);
      std::memcpy(&tiny.files[weight.file][weight.offset_bytes + byte], &bits, 2);
    }
  }
}

// After each of three tokens, which come one to a pass.
std::vector<float> logits_of_part(TinyModel& tiny, const ModelPlan& plan,
                                  std::span<gpu::Accelerator* const> gpus, Part part) {
  Reporter silent;
  Runner runner(tiny.description, plan, tiny.open(), host(), silent, gpus);
  Sequence sequence = runner.new_sequence();
  std::vector<float> all;
  for (const TokenId token : {3, 17, 5}) {
    const Step step{&sequence, {&token, 1}, 1};
    std::ranges::copy(logits_of(runner, runner.forward({&step, 1}, {}, part), 0), std::back_inserter(all));
  }
  return all;
}

std::vector<float> logits_on_gpu(TinyModel& tiny, Part part) {
  const Rig rig(tiny, workload_for(1));
  return logits_of_part(tiny, rig.plan, rig.gpus, part);
}

TEST(GpuDrafts, TopBytesAreTheModelWithoutItsLastFourBits) {
  for (const std::string path : {"75", "90"}) {
    const Setting setting("SNUG_CUDA_PATH", path);
    TinyModel tiny(kPacked);
    TinyModel cut(kPacked);
    // A draft leaves out the few weights that lie below their row's exponents.
    const auto raised = [](uint16_t bits) { return (bits & 0x8000) | std::max(bits & 0x7fff, 115 << 7); };
    change_matrices(tiny, raised);
    change_matrices(cut, [&](uint16_t bits) { return (raised(bits) & ~15) | 8; });
    const std::vector<float> exact = logits_on_gpu(tiny, Part::decoder);
    tiny.description = with_top_bytes_draft(tiny.description);
    const std::vector<float> drafted = logits_on_gpu(tiny, Part::draft);
    EXPECT_EQ(drafted, logits_on_gpu(cut, Part::decoder));
    EXPECT_NE(drafted, exact);
    EXPECT_EQ(logits_on_gpu(tiny, Part::decoder), exact);
  }
}

TEST(GpuDrafts, ACopyIsRoundedAsOnTheProcessor) {
  // The second has halves of one tensor for its gate, and the third has its inputs first.
  const std::pair<std::string_view, const Encoding*> cases[] = {
      {kPacked, &kQ60},
      {R"("model_type": "phi3", "dtype": "float16", "hidden_size": 32, "intermediate_size": 96, "vocab_size": 21,
       "num_hidden_layers": 1, "num_attention_heads": 2)",
       &kQ40},
      {R"("model_type": "gpt2", "n_embd": 32, "n_head": 2, "n_layer": 1, "vocab_size": 20, "n_positions": 64)",
       &kQ50}};
  for (const auto& [shape, encoding] : cases) {
    TinyModel tiny(shape);
    tiny.description = with_draft_copy(tiny.description, even_copies(tiny.description, *encoding));
    const ModelPlan in_ram = tiny.plan(100, workload_for(1));
    const std::vector<float> expected = logits_of_part(tiny, in_ram, {}, Part::draft);
    const float rounding = largest_difference(expected, logits_of_part(tiny, in_ram, {}, Part::decoder));
    EXPECT_LT(largest_difference(logits_on_gpu(tiny, Part::draft), expected), rounding / 5) << encoding->name;
  }
}

TEST(GpuDrafts, AGuessAndItsLeadAreTheProcessors) {
  TinyModel tiny(kSmall);
  const Rig rig(tiny, workload_for(1));
  Reporter silent;
  Runner runner(tiny.description, rig.plan, tiny.open(), host(), silent, rig.gpus);
  Sequence sequence = runner.new_sequence();
  const std::vector<TokenId> tokens = {4, 9, 4};
  const Step step{&sequence, tokens, 1};
  const PassId pass = runner.forward({&step, 1});
  const std::span<const float> in_pinned = logits_of(runner, pass, 0);
  const std::vector<float> logits(in_pinned.begin(), in_pinned.end());
  const auto likeliest = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
  ASSERT_GT(likeliest, 1U);
  const Query queries[] = {
      {Query::Kind::guess, tokens},
      {.kind = Query::Kind::guess, .history = std::span(tokens).first(0), .token_limit = likeliest},
      {Query::Kind::guess, tokens, {.repetition_penalty = 3}, {1, {0.5, 0.5}, {}, {&likeliest, 1}}},
      {Query::Kind::guess, tokens, {.temperature = 0.7, .seed = 1}},
      {Query::Kind::guess, tokens, {.temperature = 2, .top_k = 6, .top_p = 0.9, .seed = 2}}};
  for (const Query& query : queries) {
    std::vector<float> own = logits;
    const Result expected = runner.sampler().answer(own, query);
    const Result found = runner.result(pass, 0, query);
    EXPECT_EQ(found.choice.token, expected.choice.token);
    EXPECT_NEAR(found.lead, expected.lead, 1e-4);
  }
}

// Only if each pass has the right token, penalties and noise, before the host has seen that token.
TEST(GpuDrafts, ADraftThatIsTheModelItselfIsNeverWrong) {
  TinyModel tiny(kSmall);
  const Rig rig(tiny, workload_for(2));
  const Rig draft_rig(tiny, workload_for(2));
  Reporter silent;
  Runner runner(tiny.description, rig.plan, tiny.open(), host(), silent, rig.gpus);
  Runner draft(tiny.description, draft_rig.plan, tiny.open(), host(), silent, draft_rig.gpus);
  ASSERT_TRUE(draft.can_run_ahead());
  Speculator speculator(runner, {{1, 0}, &draft, {0.001, 0}, false});
  Scheduler scheduler(runner, {.concurrency = 2}, &speculator);
  for (const uint32_t count : {9, 15}) {
    const auto job =
        std::make_shared<Job>(JobOrder{.prompt = {count},
                                       .most_new_tokens = count,
                                       .sampling = {.temperature = 1, .repetition_penalty = 4, .seed = count},
                                       .penalties = {1, 1}});
    scheduler.add({&job, 1});
  }
  while (!scheduler.is_idle()) scheduler.step();
  const Scheduler::Counts counts = scheduler.counts();
  EXPECT_EQ(counts.accepted_tokens, counts.guessed_tokens);
  EXPECT_GT(counts.accepted_tokens, 2 * counts.passes);
}

TEST(GpuDrafts, CrowdsGetTheBitsThatTheyWouldAloneAndWithoutGuesses) {
  Random random(4);
  TinyModel tiny(kPacked);
  TinyModel reference(kPacked);
  tiny.description = with_top_bytes_draft(tiny.description);
  const Rig rig(tiny, workload_for(3));
  Bench bench(tiny, rig.plan, rig.gpus, host(), Guessing());
  const std::vector<std::shared_ptr<Job>> jobs = bench.serve_crowd(tiny, 3, random);
  const Scheduler::Counts counts = bench.scheduler.counts();
  EXPECT_EQ(counts.held_pages, 0U);
  EXPECT_GT(counts.accepted_tokens, counts.guessed_tokens / 3);
  std::optional<Rig> lone;
  expect_answers_as_alone(jobs, [&] {
    lone.emplace(reference, Bench::workload_of(1, kShortContext, kShortContext, false));
    return Bench(reference, lone->plan, lone->gpus, host());
  });
}

}  // namespace
}  // namespace snug::cuda
