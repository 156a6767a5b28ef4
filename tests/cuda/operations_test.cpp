// Operations in made-up graphs, whose results are the logits, against the processor's.

#include <numeric>

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/sparse_kernels.h"
#include "cuda/rig.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kWidth = 1300;

// A small Llama whose head is replaced by a graph that starts from the tokens' embeddings.
class MadeUp {
 public:
  MadeUp(std::string_view dtype, uint32_t result_width)
      : tiny(fmt::format(R"("model_type": "llama", "dtype": "{}", "hidden_size": {}, "vocab_size": {},
                         "intermediate_size": 1, "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 2)",
                         dtype, kWidth, result_width)),
        model(tiny.description) {
    const std::vector<Operation> head = model.stages.back().operations();
    scale_ = std::get<Norm>(head.front().action).scale;
    model.weights[std::get<Linear>(head.back().action).weight].role = WeightRole::table;
    model.stages.back() = Graph(kWidth);
    embedding_ = add(model.stages[0].operations()[0].action, {}, kWidth);
  }

  Value add(const Operation::Action& action, std::vector<Value> inputs, uint32_t width) {
    return model.stages.back().append(action, std::move(inputs), width);
  }
  Value columns(uint32_t first, uint32_t count) {
    return add(Select{first, count, kWidth}, {embedding_}, count);
  }
  Value join(Value x, Value y) { return add(Join{1}, {x, y}, x.width + y.width); }

  WeightId vector(uint32_t first, uint32_t count) {
    Weight weight = model.weights[scale_];
    weight.offset_bytes += weight.encoding->bytes_for(first);
    weight.inputs = count;
    model.weights.push_back(weight);
    return static_cast<WeightId>(model.weights.size() - 1);
  }

  StateSlot state(StateKind kind) {
    kind.is_sparse = true;
    kind.layer_count = 1;
    model.states.push_back(kind);
    return {static_cast<uint32_t>(model.states.size() - 1), 0};
  }

  // The results for the last tokens must also have the same bits in passes of few rows as in one of them all.
  void check(uint32_t token_count, float tolerance) {
    constexpr uint32_t kLast = 7;
    ASSERT_EQ(model.stages.back().result().width, model.vocabulary_size);
    // A head has room for only the logit rows, so the graph cannot be one.
    model.stages.emplace_back(model.vocabulary_size);
    add(Scale{1}, {model.stages.back().input()}, model.vocabulary_size);
    ASSERT_EQ(why_unsupported(model), "");
    const Workload workload{.context_tokens = token_count, .logit_rows = kLast, .pass_rows = token_count};
    Random random(3);
    // So few sorts that the indexer meets ties.
    std::vector<TokenId> tokens(token_count);
    for (TokenId& token : tokens) token = random.below(20);
    const auto in_chunks = [&](size_t chunk) {
      const Rig rig(tiny, workload);
      EXPECT_EQ(Programs(model, rig.plan.gpu).for_pass(Part::decoder, 1, 1).runs.size(), 1U);
      return logits_after(tiny, rig.plan, rig.gpus, tokens, chunk, kLast);
    };
    const std::vector<float> whole = in_chunks(token_count);
    EXPECT_LE(largest_difference(
                  whole, logits_after(tiny, tiny.plan(100, workload), {}, tokens, token_count, kLast)),
              tolerance);
    EXPECT_EQ(largest_difference(in_chunks(token_count - 5), whole), 0);
  }

  TinyModel tiny;
  ModelDescription& model;

 private:
  WeightId scale_ = 0;
  Value embedding_;
};

// Its last operation with state keeps every row of a pass in the graph up to there.
void finish_rows(MadeUp& graph, Value result) {
  graph.add(RoPE{0, 2}, {graph.columns(0, 2)}, 2);
  graph.add(Scale{1}, {result}, result.width);
}

TEST(Operations, OnColumnsAgreeWithTheProcessor) {
  MadeUp graph("float32", 7 * 60 + 1100);
  // It has gaps.
  const Value x = graph.add(Select{1, 3, 5}, {graph.add(Scale{9}, {graph.columns(0, 100)}, 100)}, 60);
  const Value y = graph.add(Scale{9}, {graph.columns(100, 60)}, 60);
  const Value scaled = graph.add(Affine{graph.vector(7, 1), graph.vector(9, 60)}, {x}, 60);
  const Value gated = graph.add(Gate{}, {graph.add(Gate{}, {x, y}, 60), graph.columns(3, 1)}, 60);
  Value all = graph.add(Join{20}, {graph.add(Join{4}, {scaled, gated}, 120), x}, 180);
  all = graph.join(all, graph.add(ScaleByPosition{0.3F, 3, 1}, {x}, 60));
  all = graph.join(all, graph.add(Activate{Activation::clamped_swiglu}, {x, y}, 60));
  all = graph.join(all, graph.add(Activate{Activation::silu, 2}, {x, y}, 60));
  const WeightId limits[2] = {graph.vector(0, 1), graph.vector(1, 1)};
  all = graph.join(all, graph.add(Add{},
                                  {graph.add(Clamp{limits[0], limits[1]}, {x}, 60),
                                   graph.add(Clamp{limits[1], limits[0]}, {x}, 60)},
                                  60));
  finish_rows(graph,
              graph.join(all, graph.add(Affine{graph.vector(0, 1100)}, {graph.columns(0, 1100)}, 1100)));
  graph.check(12, 1e-4F);
}

TEST(Operations, OnStreamsAgreeWithTheProcessor) {
  constexpr uint32_t kMany = 34;
  MadeUp graph("float32", 3 * 300 + 300 + 3 + 3 + (2 + kMany) * kMany);
  const auto weigh = [&](uint32_t streams, uint32_t count) {
    return graph.add(WeighStreams{streams, graph.vector(0, 3), graph.vector(5, count), 4, 0.01F},
                     {graph.add(Scale{3}, {graph.columns(11, count)}, count)}, count);
  };
  const Value streams = graph.columns(1, 900);
  const Value weights = weigh(3, 15);
  const Value sum = graph.add(MixStreams{3}, {streams}, 300);
  const Value mixed = graph.add(MixStreams{3, 6}, {streams, weights}, 900);
  Value all = graph.add(Add{}, {mixed, graph.add(MixStreams{1, 3}, {sum, weights}, 900)}, 900);
  all = graph.join(all, sum);
  all = graph.join(all, graph.add(RootOfDot{0.1F}, {streams, mixed}, 3));
  all = graph.join(all, weigh(3, 3));
  finish_rows(graph, graph.join(all, weigh(kMany, (2 + kMany) * kMany)));
  graph.check(9, 1e-4F);
}

// A whole pass with so many keys would take the emulator minutes.
TEST(Indexer, ChoosesAsAStableSortDoesAmongManyKeys) {
  constexpr uint32_t kKeys = 9001;
  constexpr uint32_t kCount = 2048;
  struct Memory {
    PassHeader pass;
    RowInfo rows[2];
    uint32_t ranks[kKeys];
    float chosen[2][kCount];
  };
  const std::unique_ptr<Device> device = open_device(0);
  std::byte* const place = device->allocate(std::array<uint64_t, 1>{sizeof(Memory)})[0];
  std::byte* const pinned = device->allocate_pinned(sizeof(Memory)).data();
  auto* const there = reinterpret_cast<Memory*>(place);
  Memory& here = *new (pinned) Memory{{.rows = 2, .row_infos = there->rows}, {{}, {.position = kKeys - 1}}};
  // Each byte has few values, so that each decides something, and many ranks are equal.
  Random random(5);
  for (uint32_t& rank : here.ranks) {
    for (int byte = 0; byte < 4; ++byte) rank = rank << 8 | static_cast<uint32_t>(85 * random.below(4));
  }
  device->upload(place, pinned, sizeof(Memory));
  device->launch({choose_keys_kernel(), 1, 1,
                  ChooseKeysArguments{.pass = &there->pass,
                                      .cache = {.group_tokens = 1},
                                      .count = kCount,
                                      .first_row = 1,
                                      .ranks = there->ranks,
                                      .most_keys = kKeys,
                                      .out = {there->chosen, nullptr, kCount, Format::floats}}});
  device->download(pinned, place, sizeof(Memory));
  device->set_mark(0);
  device->wait(0);

  std::vector<uint32_t> best(kKeys);
  std::iota(best.begin(), best.end(), 0);
  std::ranges::stable_sort(best, std::greater(), [&](uint32_t number) { return here.ranks[number]; });
  best.resize(kCount);
  std::ranges::sort(best);
  EXPECT_EQ(std::vector<uint32_t>(here.chosen[1], here.chosen[1] + kCount), best);
}

struct CacheCase {
  const char* name;
  const char* path;
  bool is_q8;
  float tolerance;
};

std::ostream& operator<<(std::ostream& out, const CacheCase& test) { return out << test.name; }

class Sparse : public testing::TestWithParam<CacheCase> {
 protected:
  // The chosen numbers lead the result, so that any other choice is far beyond the tolerance.
  static void check(MadeUp& graph, Value chosen, Value attended, uint32_t tokens) {
    graph.model.has_q8_cache = GetParam().is_q8;
    graph.join(chosen, attended);
    graph.check(tokens, GetParam().tolerance);
  }

  Setting path{"SNUG_CUDA_PATH", GetParam().path};
};

// As DeepSeek-V4's, with a list of two spans, two tiles of heads, and widths that need padding.
TEST_P(Sparse, CompressedKeysAndAWindowAgreeWithTheProcessor) {
  constexpr uint32_t kHeads = 17;
  constexpr uint32_t kColumns = 40;
  MadeUp graph("float16", 9 + 2 * kHeads * kColumns);
  graph.model.ropes.push_back({.frequencies = {0.5F, 0.01F}, .pairs_neighbours = true});
  const StateSlot window =
      graph.state({.heads = 1, .head_width = kColumns, .window = 122, .latent_width = kColumns});
  const StateSlot recent = graph.state({.heads = 2, .head_width = kColumns, .window = 8});
  const StateSlot groups =
      graph.state({.heads = 1, .head_width = kColumns, .latent_width = kColumns, .group_tokens = 4});
  graph.add(KvWrite{window}, {graph.columns(0, kColumns)}, 0);
  graph.add(KvWrite{recent}, {graph.columns(50, 2 * kColumns), graph.columns(150, 2 * kColumns)}, 0);
  graph.add(Compress{groups, recent, graph.vector(0, 8 * kColumns), graph.vector(3, kColumns), 1e-3F, 1, 30},
            {}, 0);
  const Value queries = graph.columns(300, kHeads * kColumns);
  const Value chosen = graph.add(ChooseKeys{groups}, {queries, graph.columns(7, kHeads)}, 9);
  const AttendSparsely action{
      .state = groups, .scale = 0.7F, .window = window, .sinks = graph.vector(2, kHeads)};
  const Value all = graph.add(action, {queries}, queries.width);
  check(graph, chosen, graph.join(all, graph.add(action, {queries, chosen}, queries.width)), 135);
}

// As Qwen4's, with heads so wide that two blocks share them.
TEST_P(Sparse, ChosenRunsAndATailAgreeWithTheProcessor) {
  constexpr uint32_t kColumns = 520;
  MadeUp graph("float16", 2 + 2 * kColumns);
  const StateSlot cache = graph.state({.heads = 2, .head_width = kColumns});
  const StateSlot recent = graph.state({.heads = 1, .head_width = 8, .window = 4, .latent_width = 8});
  const StateSlot groups = graph.state({.heads = 1, .head_width = 8, .latent_width = 8, .group_tokens = 4});
  graph.add(KvWrite{cache}, {graph.columns(0, 2 * kColumns), graph.columns(100, 2 * kColumns)}, 0);
  graph.add(KvWrite{recent}, {graph.columns(1, 8)}, 0);
  graph.add(Compress{groups, recent}, {}, 0);
  const Value chosen = graph.add(ChooseKeys{groups}, {graph.columns(9, 24)}, 2);
  check(graph, chosen,
        graph.add(AttendSparsely{cache, 0.2F, 4, true}, {graph.columns(200, 2 * kColumns), chosen},
                  2 * kColumns),
        17);
}

// As DeepSeek-V3.2's. Equal tokens have equal keys, so the last to be chosen is one of many.
TEST_P(Sparse, TiesGoToTheLowerNumber) {
  MadeUp graph("float16", 70 + 2 * 20);
  const StateSlot keys = graph.state({.heads = 1, .head_width = 24, .latent_width = 20});
  graph.add(KvWrite{keys}, {graph.columns(0, 24)}, 0);
  const Value queries = graph.columns(100, 2 * 24);
  const Value chosen = graph.add(ChooseKeys{keys}, {queries, graph.columns(7, 2)}, 70);
  check(graph, chosen, graph.add(AttendSparsely{keys, 1}, {queries, chosen}, 2 * 20), 133);
}

// tests/e2e has an f32 cache against transformers.
INSTANTIATE_TEST_SUITE_P(Caches, Sparse,
                         testing::Values(CacheCase{"F16", "90", false, 3e-3F},
                                         CacheCase{"Q8OnTuring", "75", true, 1e-2F}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace snug::cuda
