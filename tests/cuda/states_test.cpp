// Each sort of state by itself, in a made-up model: its agreement with the processor, and its bits.

#include <cmath>
#include <functional>

#include "cuda/rig.h"
#include "engine/pass_script.h"
#include "engine/scheduler_bench.h"
#include "graph/scratch_layout.h"
#include "models/builder.h"
#include "models/family.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kWidth = 16;

using Mixer = std::function<Value(ModelBuilder&, Value)>;

struct StateCase {
  const char* name;
  Mixer mixer;
  CacheType type = CacheType::f32;
  const char* path = "90";
  uint32_t tokens = 0;  // Of a long prompt, if it is to have one instead of the script.
};

std::ostream& operator<<(std::ostream& out, const StateCase& test) { return out << test.name; }

// Each layer's result is normed and nothing is added to it, so that no fault is drowned.
ModelDescription describe(const StateCase& test, uint32_t layers) {
  const Config config(Json::Object{{"dtype", test.type == CacheType::f32 ? "float32" : "float16"}},
                      "config.json");
  ModelBuilder model(config, config, nullptr, kUsualNaming);
  model.set_context_limit(1024);
  model.declare_vocabulary({"table"}, {"head"}, 20, kWidth, false);
  model.embed_tokens();
  for (uint32_t layer = 0; layer < layers; ++layer) {
    const Value mixed = test.mixer(model, model.next_stage(fmt::format("{}.", layer)));
    model.plain_rms_norm(model.linear("out", mixed, kWidth, Bias::none), 1e-6);
  }
  model.project_to_logits(model.next_stage());
  model.description().has_q8_cache = test.type == CacheType::q8;
  return std::move(model.description());
}

Value project(ModelBuilder& model, Value x, uint32_t width) {
  return model.linear(fmt::format("w{}", model.next_weight()), x, width, Bias::none);
}

WeightId numbers(ModelBuilder& model, uint32_t count, VectorForm form = VectorForm::plain) {
  return model.declare_tensor(fmt::format("v{}", model.next_weight()), {count}, form);
}

Mixer attention(AttentionStyle style, bool has_sinks = false) {
  return [=](ModelBuilder& model, Value x) {
    AttentionStyle own = style;
    if (has_sinks) own.sinks = numbers(model, 2);
    const Value queries = project(model, x, 2 * style.head_width);
    const Value keys = project(model, x, style.head_width);
    return model.attend(queries, keys, project(model, x, style.head_width), own);
  };
}

// The heads' last columns turn, and turn back after attention.
Mixer late_rotation(bool pairs_neighbours) {
  return [=](ModelBuilder& model, Value x) {
    const uint32_t rope = model.add_rope({{1, 0.3F, 0.05F}, 1, pairs_neighbours});
    const auto turned = [&](Value heads, bool is_inverse) {
      return model.append(RoPE{rope, 11, 5, is_inverse}, {heads}, heads.width);
    };
    const Value queries = turned(project(model, x, 22), false);
    const Value keys = turned(project(model, x, 11), false);
    return turned(model.attend(queries, keys, project(model, x, 11), {11, 0.5}), true);
  };
}

// As in Gemma 4: layers take turns among caches of two widths, and the third has only queries.
Mixer shared_caches() {
  return [first = StateSlot{}](ModelBuilder& model, Value x) mutable {
    const size_t layer = model.description().stages.size() - 2;
    const uint32_t width = layer == 1 ? 12 : 20;
    const Value queries = model.plain_rms_norm(project(model, x, 2 * width), 1e-6, width);
    if (layer == 2) return model.attend_to(first, queries, {width, 0.3});
    const StateSlot slot = model.add_state({.heads = 1, .head_width = width, .window = layer == 1 ? 9U : 0U});
    if (layer == 0) first = slot;
    const Value keys = project(model, x, width);
    model.write_kv(slot, keys, model.plain_rms_norm(keys, 1e-6, width));
    return model.attend_to(slot, queries, {width, 0.3});
  };
}

Mixer latents(uint32_t heads, uint32_t width, uint32_t latent_width) {
  return [=](ModelBuilder& model, Value x) {
    const Value queries = project(model, x, heads * width);
    return model.attend_to_latents(queries, project(model, x, width), latent_width, 3 / std::sqrt(width));
  };
}

// Two share a slot.
Mixer convolutions(uint32_t width, uint32_t taps, uint32_t dilation) {
  return [=](ModelBuilder& model, Value x) {
    const uint32_t floats = (taps - 1) * dilation * width;
    const StateSlot slot = model.add_state({.recurrent_floats = 2 * floats + 1});
    x = model.select(project(model, x, 2 * width), 1, 1, 2);
    x = model.append(Convolve{slot, numbers(model, width * taps), taps, 0, dilation}, {x}, width);
    x = model.activate(Activation::silu, model.affine(x, std::nullopt, numbers(model, width)));
    return model.append(Convolve{slot, numbers(model, width * taps), taps, floats, dilation}, {x}, width);
  };
}

StateSlot slot_of_matrices(ModelBuilder& model, uint32_t first_float, uint32_t rows, uint32_t columns) {
  return model.add_state(
      {.recurrent_floats = first_float + rows * static_cast<uint32_t>(padded_width(columns))});
}

Mixer delta_rule(DeltaRule rule, uint32_t heads, uint32_t value_width) {
  return [=](ModelBuilder& model, Value x) {
    DeltaRule own = rule;
    const uint32_t decays = rule.decays_by_key ? heads * rule.key_width : heads;
    own.state = slot_of_matrices(model, rule.first_float, heads * rule.key_width, value_width);
    own.rates = numbers(model, heads, VectorForm::minus_exponential);
    own.biases = numbers(model, decays);
    const Value mixed = project(model, x, 2 * rule.key_heads * rule.key_width + heads * value_width);
    const Value steps = project(model, x, decays);
    return model.delta_rule(own, mixed, steps, project(model, x, heads));
  };
}

Mixer scan(SelectiveScan action, uint32_t heads, uint32_t width) {
  return [=](ModelBuilder& model, Value x) {
    SelectiveScan own = action;
    own.state = slot_of_matrices(model, action.first_float, heads * action.state_width, width);
    own.rates = numbers(model, heads, VectorForm::minus_exponential);
    own.biases = numbers(model, heads);
    own.skips = numbers(model, heads);
    const Value mixed = project(model, x, heads * width + 2 * action.groups * action.state_width);
    // The gates have gaps, and are still wanted once only the logit rows are left.
    const Value gates = model.select(project(model, x, 2 * heads * width), 1, 1, 2);
    return model.gate(model.append(own, {mixed, project(model, x, heads)}, heads * width), gates);
  };
}

float tolerance_for(const StateCase& test) { return test.type == CacheType::f32 ? 2e-4F : 0.04F; }

class States : public testing::TestWithParam<StateCase> {
 protected:
  Setting path{"SNUG_CUDA_PATH", GetParam().path};
};

// The script has batches, shared pages, snapshots and rolling back.
TEST_P(States, AgreeWithTheProcessor) {
  TinyModel tiny(describe(GetParam(), 1), 1);
  ASSERT_EQ(why_unsupported(tiny.description), "");
  const Rig rig(tiny, kScriptWorkload);
  ASSERT_FALSE(rig.plan.gpu.overflows(tiny.description));
  EXPECT_LE(
      largest_difference(play(tiny, rig.plan, rig.gpus), play(tiny, tiny.plan(100, kScriptWorkload), {})),
      tolerance_for(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(
    Sorts, States,
    testing::Values(
        StateCase{"Sinks", attention({.head_width = 7, .scale = 0.2, .window = 5}, true)},
        StateCase{"SinksInF16", attention({.head_width = 64, .scale = 0.1, .window = 3}, true),
                  CacheType::f16},
        StateCase{"Chunks", attention({.head_width = 7, .scale = 1, .window = 11, .is_chunked = true})},
        StateCase{"LateRotation", late_rotation(false)},
        StateCase{"LateRotationOfNeighbours", late_rotation(true)}, StateCase{"Latents", latents(2, 23, 19)},
        StateCase{"LatentsInF16", latents(3, 23, 19), CacheType::f16, "75"},
        StateCase{"Convolutions", convolutions(9, 4, 1)},
        StateCase{"DilatedConvolutions", convolutions(9, 3, 7)}, StateCase{"OneTap", convolutions(5, 1, 1)},
        StateCase{"DeltaRule", delta_rule({.first_float = 16, .key_heads = 2, .key_width = 11}, 4, 5)},
        StateCase{"KeysTakeTurns",
                  delta_rule({.key_heads = 2, .key_width = 3, .keys_take_turns = true, .least_exponent = -3},
                             4, 2)},
        StateCase{"DecaysByKey", delta_rule({.key_heads = 2, .key_width = 19, .decays_by_key = true}, 2, 3)},
        StateCase{"Scan",
                  scan({.first_float = 32, .groups = 2, .state_width = 9, .least_step = 0.4F, .most_step = 1},
                       4, 3)}),
    testing::PrintToStringParamName());

class LongStates : public States {};

TEST_P(LongStates, AgreeWithTheProcessorAndHaveTheSameBitsInAnyChunks) {
  const uint32_t count = GetParam().tokens;
  TinyModel tiny(describe(GetParam(), 1), 2);
  const Workload workload = {.context_tokens = count, .logit_rows = 6, .pass_rows = count};
  Random random(2);
  const std::vector<TokenId> tokens = tiny.random_tokens(count, random);
  const auto in_chunks = [&](size_t chunk) {
    const Rig rig(tiny, workload);
    EXPECT_FALSE(rig.plan.gpu.overflows(tiny.description));
    return logits_after(tiny, rig.plan, rig.gpus, tokens, chunk, 6);
  };
  const std::vector<float> whole = in_chunks(count);
  EXPECT_LE(largest_difference(whole, logits_after(tiny, tiny.plan(100, workload), {}, tokens, count, 6)),
            tolerance_for(GetParam()));
  // A prompt and then a few tokens; and single tokens, where that is quick.
  EXPECT_EQ(largest_difference(in_chunks(count - 4), whole), 0);
  if (count < 50) {
    EXPECT_EQ(largest_difference(in_chunks(1), whole), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Sorts, LongStates,
    testing::Values(
        StateCase{"ChunksAndSinks",
                  attention({.head_width = 128, .scale = 0.2, .window = 70, .is_chunked = true}, true),
                  CacheType::f16, "80", 143},
        StateCase{"LatentsAcrossSpans", latents(1, 40, 33), CacheType::f16, "90", 514},
        StateCase{"LatentsInQ8", latents(1, 40, 33), CacheType::q8, "75", 259},
        StateCase{"WideLatents", latents(3, 600, 530), CacheType::f16, "80", 38},
        StateCase{"ManyHeadsOfLatents", latents(37, 20, 16), CacheType::f16, "80", 9},
        StateCase{"WideLatentsInF32", latents(1, 150, 140), CacheType::f32, "80", 70},
        StateCase{"Convolutions", convolutions(260, 4, 3), CacheType::f32, "90", 133},
        StateCase{"DeltaRule", delta_rule({.key_heads = 1, .key_width = 128}, 1, 37), CacheType::f32, "90",
                  37},
        StateCase{"TallDeltaRule", delta_rule({.key_heads = 1, .key_width = 130}, 1, 9), CacheType::f32, "75",
                  13},
        StateCase{
            "TallDecaysByKey",
            delta_rule({.key_heads = 1, .key_width = 130, .decays_by_key = true, .least_exponent = -5}, 1, 9),
            CacheType::f32, "75", 13},
        StateCase{"TallScan", scan({.groups = 1, .state_width = 256}, 1, 9), CacheType::f32, "80", 13}),
    testing::PrintToStringParamName());

Mixer hybrid() {
  return [](ModelBuilder& model, Value x) {
    const bool attends = model.description().stages.size() == 3;
    return attends ? latents(1, 9, 5)(model, x)
                   : delta_rule({.key_heads = 1, .key_width = 5}, 1, 7)(model, x);
  };
}

TEST(StatesByLayers, HaveTheSameBitsOnSeveralGpusAndAgreeBesideRam) {
  for (const StateCase& test : {StateCase{"SharedCaches", shared_caches()}, StateCase{"Hybrid", hybrid()}}) {
    SCOPED_TRACE(test.name);
    TinyModel tiny(describe(test, 3), 3);
    expect_agreement_in_every_placement(tiny, Rig(tiny, kScriptWorkload), tolerance_for(test));
  }
}

// Later jobs start from the first one's state, and then run together. A recurrent model takes no guesses.
TEST(StatesInACrowd, GiveEachJobTheBitsThatItWouldHaveAlone) {
  constexpr uint32_t kTokens = 64;
  for (const bool guesses : {false, true}) {
    SCOPED_TRACE(guesses);
    TinyModel tiny(describe({"", guesses ? latents(2, 9, 5) : hybrid(), CacheType::f16}, guesses ? 1 : 2), 4);
    const Rig crowded(tiny, Bench::workload_of(3, 3 * kTokens, kTokens, guesses));
    Bench bench(tiny, crowded.plan, crowded.gpus, host(), guesses ? std::optional(Guessing()) : std::nullopt);
    Random random(7);
    // A penalty below 1 rewards repeats, which gives lookup something to guess.
    JobOrder order{.prompt = tiny.random_tokens(41, random),
                   .most_new_tokens = 2,
                   .sampling = {.temperature = 0, .repetition_penalty = 0.1}};
    bench.finish(order);
    order.most_new_tokens = 12;
    order.prompt.back() = 1;
    std::vector<std::shared_ptr<Job>> jobs = {bench.add(order)};
    order.prompt.insert(order.prompt.end(), 5, 2);
    jobs.push_back(bench.add(order));
    while (!bench.scheduler.is_idle()) bench.scheduler.step();

    EXPECT_EQ(bench.scheduler.counts().accepted_tokens > 0, guesses);
    for (const std::shared_ptr<Job>& job : jobs) EXPECT_EQ(job->cached_tokens, 2 * kPageTokens);
    std::optional<Rig> lone;
    expect_answers_as_alone(jobs, [&] {
      lone.emplace(tiny, Bench::workload_of(1, kTokens, kTokens, false));
      return Bench(tiny, lone->plan, lone->gpus, host());
    });
  }
}

}  // namespace
}  // namespace snug::cuda
