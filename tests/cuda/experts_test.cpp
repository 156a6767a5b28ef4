// Mixtures of experts and products by head: their agreement with the processor, and their bits.

#include "backend/cuda/kernels/experts.h"

#include <gmock/gmock.h>

#include "backend/cpu/routing.h"
#include "backend/cuda/device.h"
#include "cuda/made_up_weights.h"
#include "cuda/rig.h"
#include "engine/pass_script.h"
#include "support/shapes.h"
#include "support/stored_numbers.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

// Launches that kernel alone, for one row.
std::vector<RoutedPair> choose_on_gpu(const Routing& routing, std::span<const float> scores_and_biases) {
  const uint64_t bytes = scores_and_biases.size_bytes() + sizeof(uint32_t);
  const uint64_t pair_bytes = routing.chosen * sizeof(RoutedPair);
  const auto experts = static_cast<uint32_t>(scores_and_biases.size() / 2);
  const std::unique_ptr<Device> device = open_device(0);
  const std::vector<std::byte*> buffers = device->allocate(std::array{bytes, pair_bytes});
  const std::span<std::byte> pinned = device->allocate_pinned(bytes + pair_bytes);
  const uint32_t rows = 1;
  std::memcpy(pinned.data(), &rows, sizeof(rows));
  std::memcpy(&pinned[sizeof(rows)], scores_and_biases.data(), scores_and_biases.size_bytes());
  device->upload(buffers[0], pinned.data(), bytes);
  const auto* const scores = reinterpret_cast<const float*>(buffers[0] + sizeof(rows));
  const DispatchArguments arguments{{reinterpret_cast<const uint32_t*>(buffers[0]),
                                     reinterpret_cast<RoutedPair*>(buffers[1]), experts, routing.chosen},
                                    {{scores},
                                     static_cast<Router::Scoring>(routing.scoring),
                                     routing.normalises ? 1U : 0U,
                                     routing.factor,
                                     routing.groups,
                                     routing.kept_groups,
                                     scores + experts}};
  device->launch({choose_experts_kernel(), 1, 1, arguments});
  device->download(&pinned[bytes], buffers[1], pair_bytes);
  device->set_mark(0);
  device->wait(0);
  std::vector<RoutedPair> pairs(routing.chosen);
  std::memcpy(pairs.data(), &pinned[bytes], pair_bytes);
  return pairs;
}

TEST(Routing, ChoosesAsTheProcessorDoesAmongTiesAndNaNs) {
  using Scoring = Routing::Scoring;
  Random random(5);
  for (int trial = 0; trial < 60; ++trial) {
    Routing routing{
        .scoring = random.one_of({Scoring::softmax, Scoring::logistic, Scoring::root_of_softplus}),
        .normalises = random.below(2) == 0,
        .factor = 2.5F,
        .groups = trial == 0 ? kMostExperts / 2 : random.one_of({1U, 3U, 8U})};
    routing.kept_groups = random.from_to(1, routing.groups);
    const uint32_t group_size = trial == 0 ? 2 : random.from_to(2, 70);
    const uint32_t experts = routing.groups * group_size;
    routing.chosen = random.from_to(1, std::min(routing.kept_groups * group_size, kMostChosenExperts));
    // So few values make many ties, and none that rounding could break.
    std::vector<float> numbers(size_t{2} * experts);
    for (uint32_t expert = 0; expert < experts; ++expert) {
      numbers[expert] = random.one_of({-3.1F, -0.4F, 0.7F, 1.9F, 23.0F});
      numbers[experts + expert] = random.one_of({0.0F, 0.37F});
    }
    const bool has_nans = trial % 4 == 1;
    for (uint32_t count = 0; has_nans && count < experts; ++count) numbers[random.below(experts)] = NAN;

    std::vector<cpu::ChosenExpert> expected(routing.chosen);
    cpu::choose_experts(routing, std::span(numbers).first(experts), &numbers[experts], expected);
    const std::vector<RoutedPair> found = choose_on_gpu(routing, numbers);
    for (uint32_t rank = 0; rank < routing.chosen; ++rank) {
      ASSERT_EQ(found[rank].expert, expected[rank].expert) << trial << ", " << rank;
      if (has_nans) continue;
      ASSERT_NEAR(found[rank].weight, expected[rank].weight, 1e-4 * expected[rank].weight) << trial;
    }
  }
}

constexpr std::string_view kMixture =
    R"("model_type": "qwen3_moe", "hidden_size": 64, "vocab_size": 50, "num_hidden_layers": 2, "head_dim": 16,
       "num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 6, "num_experts_per_tok": 3,
       "moe_intermediate_size": 21)";
constexpr uint32_t kExperts = 6;
constexpr uint32_t kChosen = 3;
constexpr uint32_t kWidth = 64;
constexpr uint32_t kInner = 21;

WeightId add_vector(TinyModel& tiny, uint32_t count) {
  Random random(tiny.description.weights.size());
  std::vector<float> numbers(count);
  for (float& number : numbers) number = random.within(1);
  return add_weight(
      tiny, {.name = "vector", .role = WeightRole::vector, .outputs = 1, .inputs = count, .encoding = &kF32},
      numbers);
}

// Many of its rows list an expert twice.
WeightId add_table(TinyModel& tiny, uint32_t end) {
  Random random(tiny.description.weights.size());
  const uint32_t rows = tiny.description.vocabulary_size;
  std::vector<uint32_t> numbers(size_t{rows} * kChosen);
  for (uint32_t& number : numbers) number = random.below(end);
  return add_routing_table(tiny, numbers);
}

void fuse(TinyModel& tiny, Mixture& mixture, Mixture::Fusion fusion, bool input_major) {
  mixture.fusion = fusion;
  for (Expert& expert : mixture.experts) {
    expert.up = expert.gate;
    Weight& both = tiny.description.weights[expert.gate];
    both.outputs *= mixture.is_fused() ? 2 : 1;
    both.input_major = input_major;
    refill(tiny, both, kF32);
  }
}

void add_biases(TinyModel& tiny, Mixture& mixture) {
  mixture.gate_bias = add_vector(tiny, kExperts * kInner * (mixture.is_fused() ? 2 : 1));
  if (mixture.fusion == Mixture::Fusion::none) mixture.up_bias = add_vector(tiny, kExperts * kInner);
  mixture.down_bias = add_vector(tiny, kExperts * kWidth);
}

struct Variant {
  const char* name;
  const char* path;
  std::string_view changes;
  void (*adjust)(TinyModel& tiny, Mixture& mixture) = nullptr;
  float tolerance = 1e-4F;
};

std::ostream& operator<<(std::ostream& out, const Variant& variant) { return out << variant.name; }

// With 16 bits, a near tie could go the other way. So those choose by a table.
void route_by_table(TinyModel& tiny, Mixture& mixture) { mixture.routing.table = add_table(tiny, kExperts); }

constexpr Variant kVariants[] = {
    {"Plain", "90", R"("dtype": "float32")"},
    {"PackedAndGatedInTheProduct", "90",
     R"("dtype": "bfloat16", "moe_intermediate_size": 64, "hidden_size": 320)", route_by_table, 0.05F},
    {"PackedOnTuring", "75", R"("dtype": "bfloat16")", route_by_table, 0.05F},
    {"OnePacksBadly", "80", R"("dtype": "bfloat16")",
     [](TinyModel& tiny, Mixture& mixture) {
       route_by_table(tiny, mixture);
       if (&mixture != &tiny.description.mixtures[0]) return;
       const Weight& pruned = tiny.description.weights[mixture.experts[3].up];
       for (uint64_t at = 0; at < pruned.stored_bytes(); at += 4)
         store_number(kBf16, 1e-12F, &tiny.files[pruned.file][pruned.offset_bytes + at]);
     },
     0.05F},
    {"GateAndUpStoredDifferently", "80", R"("dtype": "bfloat16")",
     [](TinyModel& tiny, Mixture& mixture) {
       route_by_table(tiny, mixture);
       for (const Expert& expert : mixture.experts) refill(tiny, tiny.description.weights[expert.up], kF32);
       add_biases(tiny, mixture);
     },
     0.05F},
    {"GroupsBiasesAndScales", "80", R"("dtype": "float32")",
     [](TinyModel& tiny, Mixture& mixture) {
       mixture.routing = {kChosen,
                          Routing::Scoring::logistic,
                          true,
                          2,
                          add_vector(tiny, kExperts),
                          add_vector(tiny, kExperts),
                          3,
                          2};
       add_biases(tiny, mixture);
     }},
    {"HalvesThatWeighInputs", "75", R"("dtype": "float32")",
     [](TinyModel& tiny, Mixture& mixture) {
       fuse(tiny, mixture, Mixture::Fusion::halves, true);
       route_by_table(tiny, mixture);
       mixture.routing.scoring = Routing::Scoring::root_of_softplus;
       mixture.weighs_inputs = true;
       mixture.limit = 0.5F;
     }},
    {"HalvesWithBiases", "90", R"("dtype": "float32")",
     [](TinyModel& tiny, Mixture& mixture) {
       fuse(tiny, mixture, Mixture::Fusion::halves, false);
       add_biases(tiny, mixture);
       mixture.limit = 0.5F;
     }},
    {"Alternate", "90", R"("dtype": "float32")",
     [](TinyModel& tiny, Mixture& mixture) {
       fuse(tiny, mixture, Mixture::Fusion::alternate, true);
       add_biases(tiny, mixture);
       mixture.activation = Activation::clamped_swiglu;
     }},
    {"SquaredRelu", "80", R"("dtype": "float32")",
     [](TinyModel& tiny, Mixture& mixture) {
       fuse(tiny, mixture, Mixture::Fusion::same, false);
       mixture.activation = Activation::relu;
     }},
};

constexpr Workload kWorkload = {.context_tokens = 19, .logit_rows = 6, .pass_rows = 19};

// The first chunk's answer must be the processor's, and the others' must have its bits.
void check_chunks(TinyModel& tiny, float tolerance, std::initializer_list<size_t> chunks,
                  const Workload& workload = kWorkload) {
  Random random(2);
  const std::vector<TokenId> tokens = tiny.random_tokens(workload.context_tokens, random);
  std::vector<float> first;
  for (const size_t chunk : chunks) {
    const Rig rig(tiny, workload);
    ASSERT_EQ(Programs(tiny.description, rig.plan.gpu).for_pass(Part::decoder, 1, 1).runs.size(), 1U);
    ASSERT_FALSE(rig.plan.gpu.overflows(tiny.description));
    const std::vector<float> found = logits_after(tiny, rig.plan, rig.gpus, tokens, chunk, 6);
    if (first.empty()) first = found;
    EXPECT_EQ(largest_difference(found, first), 0) << chunk;
  }
  EXPECT_LE(
      largest_difference(first, logits_after(tiny, tiny.plan(100, workload), {}, tokens, tokens.size(), 6)),
      tolerance);
}

class Experts : public testing::TestWithParam<Variant> {};

// In chunks of 9, the last token is alone.
TEST_P(Experts, AgreeWithTheProcessorAndHaveTheSameBitsInAnyChunks) {
  const Setting path("SNUG_CUDA_PATH", GetParam().path);
  TinyModel tiny(fmt::format("{}, {}", kMixture, GetParam().changes));
  for (Mixture& mixture : tiny.description.mixtures) {
    if (GetParam().adjust != nullptr) GetParam().adjust(tiny, mixture);
  }
  ASSERT_EQ(why_unsupported(tiny.description), "");
  check_chunks(tiny, GetParam().tolerance, {19, 9});
}

INSTANTIATE_TEST_SUITE_P(Variants, Experts, testing::ValuesIn(kVariants), testing::PrintToStringParamName());

// Two experts get all the rows, and need several groups. Five steps of inputs are enough to split, and the
// chunks meet every size of group.
TEST(Mixtures, HaveTheSameBitsInGroupsOfEverySize) {
  TinyModel tiny(fmt::format(
      R"({}, "dtype": "float16", "hidden_size": 320, "num_hidden_layers": 1, "num_experts": 10)", kMixture));
  tiny.description.mixtures[0].routing.table = add_table(tiny, 2);
  check_chunks(tiny, 0.05F, {80, 32, 38}, {.context_tokens = 80, .logit_rows = 6, .pass_rows = 80});
}

TEST(Mixtures, HaveTheSameBitsOnSeveralGpusAndRunBesideTheProcessor) {
  TinyModel tiny(
      fmt::format(R"({}, "dtype": "float32", "hidden_size": 32, "moe_intermediate_size": 64)", kMixture));
  const std::vector<float> expected = play(tiny, tiny.plan(100, kScriptWorkload), {});
  const Rig one(tiny, kScriptWorkload);
  const std::vector<float> found = play(tiny, one.plan, one.gpus);
  EXPECT_LE(largest_difference(found, expected), 1e-4F);

  const Rig two(tiny, kScriptWorkload, {0.7, 0.7});
  ASSERT_FALSE(two.plan.gpu.overflows(tiny.description));
  ASSERT_NE(two.plan.gpu.site_of(tiny.description.mixtures[0]),
            two.plan.gpu.site_of(tiny.description.mixtures[1]));
  EXPECT_EQ(largest_difference(play(tiny, two.plan, two.gpus), found), 0);

  const Rig beside_ram(tiny, kScriptWorkload, {0.8});
  ASSERT_EQ(beside_ram.plan.gpu.mixtures_on_host(tiny.description), 1U);
  EXPECT_LE(largest_difference(play(tiny, beside_ram.plan, beside_ram.gpus), expected), 1e-4F);
}

TEST(Mixtures, RefuseATableThatNamesAnAbsentExpert) {
  TinyModel tiny(kMixture);
  tiny.description.mixtures[1].routing.table = add_table(tiny, kExperts + 1);
  const Rig rig(tiny, kWorkload);
  EXPECT_TRUE(is_refused({"'table'", "to the expert 6, but there are 6"},
                         [&] { logits_after(tiny, rig.plan, rig.gpus, std::array<TokenId, 1>{0}, 1, 1); }));
}

TEST(Mixtures, SayWhatTheKernelsLack) {
  TinyModel tiny(fmt::format(R"({}, "dtype": "float32")", kMixture));
  tiny.description.weights[tiny.description.mixtures[1].experts[4].down].encoding = &kF16;
  EXPECT_THAT(why_unsupported(tiny.description), testing::HasSubstr("stored alike"));
  EXPECT_THAT(why_unsupported(describe_shape(
                  fmt::format(R"({}, "num_experts": 200, "num_experts_per_tok": 129)", kMixture))),
              testing::HasSubstr("at most 128 experts"));
}

// One matrix is read both ways round. GPTQ's lies by input, and its transpose is decoded.
TEST(ProductsByHead, AgreeWithTheProcessorAndHaveTheSameBitsInAnyChunks) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("dtype": "float32")", "75"},
      {R"("dtype": "bfloat16", "num_attention_heads": 2, "kv_lora_rank": 320, "v_head_dim": 32)", "90"},
      {R"("hidden_size": 32, "intermediate_size": 32, "q_lora_rank": 32, "kv_lora_rank": 64, "num_attention_heads": 2,
          "qk_nope_head_dim": 12, "qk_rope_head_dim": 8, "v_head_dim": 16,
          "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": true})",
       "80"}};
  for (const auto& [changes, generation] : cases) {
    SCOPED_TRACE(changes);
    const Setting path("SNUG_CUDA_PATH", generation);
    TinyModel tiny(fmt::format(R"({}, "first_k_dense_replace": 2, {})", kTinyDeepSeek, changes));
    check_chunks(tiny, &tiny.description.main_encoding() == &kF32 ? 1e-4F : 0.05F, {19, 9});
  }
}

}  // namespace
}  // namespace snug::cuda
