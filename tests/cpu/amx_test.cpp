// What is particular to the amx path. The other tests of products cover it too: see amx_model.cpp.

#if defined(__x86_64__)

#include <sys/mman.h>

#include <algorithm>
#include <thread>

#include "backend/cpu/amx_multiplier.h"
#include "backend/cpu/kernels/amx_tiles.h"
#include "cpu/test_rows.h"
#include "support/bf16_values.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

// Its last byte is the last before a page that cannot be touched.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes)
      : open_bytes_(round_up(bytes, kPageBytes)),
        start_(static_cast<std::byte*>(
            mmap(nullptr, open_bytes_ + kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        data_(start_ + open_bytes_ - bytes) {
    EXPECT_EQ(mprotect(start_, open_bytes_, PROT_READ | PROT_WRITE), 0);
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(start_, open_bytes_ + kPageBytes); }

  template <typename Element = std::byte>
  [[nodiscard]] Element* data() const {
    return reinterpret_cast<Element*>(data_);
  }

 private:
  static constexpr size_t kPageBytes = 4096;
  size_t open_bytes_;
  std::byte* start_;
  std::byte* data_;
};

const Kernels* find_path(std::string_view name) {
  const std::vector<const Kernels*> paths = usable_kernels();
  const auto found = std::ranges::find(paths, name, &Kernels::name);
  return found == paths.end() ? nullptr : *found;
}

class Amx : public testing::Test {
 protected:
  void SetUp() override {
    if (find_path("avx512_vnni") == nullptr || !(is_amx_emulated || request_amx()))
      GTEST_SKIP() << "AMX can be neither used nor modelled here";
    ASSERT_NE(kernels, nullptr) << "it failed its self-test";
  }

  const Kernels* kernels = find_path("amx");
  Random random{3};
};

TEST_F(Amx, IsChosenUnlessTheModelWouldMagnifyItsRounding) {
  EXPECT_EQ(usable_kernels().back(), kernels);
  ModelDescription dense;
  ModelDescription mixture;
  mixture.mixtures.emplace_back();
  ModelDescription recurrent;
  recurrent.states.emplace_back().recurrent_floats = 1;
  for (const Kernels* path : usable_kernels()) {
    const bool rounds = path == kernels || path == find_path("avx512_bf16");
    EXPECT_EQ(&kernels_for_model(*path, dense), path);
    for (const ModelDescription* model : {&mixture, &recurrent})
      EXPECT_STREQ(kernels_for_model(*path, *model).name, rounds ? "avx512_vnni" : path->name);
  }
}

// The numbers are small integers, so the sums are exact.
TEST_F(Amx, TouchesNothingBeyondAnyEdge) {
  for (const size_t strips : {1, 2, 3}) {
    for (const size_t steps : {1, 15, 16, 17, 37}) {
      for (const size_t tokens : {1, 16, 17, 32, 33, 49}) {
        const size_t outputs = strips * kStripRows;
        const GuardedBuffer weights(strips * steps * kStepBytes);
        const GuardedBuffer x(tokens * steps * 4);
        const GuardedBuffer out(tokens * outputs * sizeof(float));
        const auto fill = [&](uint16_t* halves, size_t count) {
          std::vector<int> numbers(count);
          for (size_t i = 0; i < count; ++i) {
            numbers[i] = static_cast<int>(random.below(201)) - 100;
            halves[i] = round_to_bf16(static_cast<float>(numbers[i]));
          }
          return numbers;
        };
        const std::vector<int> w = fill(weights.data<uint16_t>(), outputs * steps * 2);
        const std::vector<int> inputs = fill(x.data<uint16_t>(), tokens * steps * 2);
        const bool accumulates = random.below(2) == 0;
        std::fill_n(out.data<float>(), tokens * outputs, 7.0F);
        kernels->bf16.multiply({weights.data(), steps * kStepBytes, strips, steps, x.data(), steps * 4,
                                tokens, out.data<float>(), outputs, accumulates});
        for (size_t i = 0; i < tokens * outputs; ++i) {
          const int* const row = &w[2 * (i % outputs / kStripRows * steps * kStripRows + i % kStripRows)];
          const int* const own = &inputs[i / outputs * steps * 2];
          int sum = accumulates ? 7 : 0;
          for (size_t input = 0; input < 2 * steps; ++input)
            sum += row[input / 2 * 2 * kStripRows + input % 2] * own[input];
          ASSERT_EQ(out.data<float>()[i], sum)
              << strips << " strips, " << steps << " steps, " << tokens << " tokens";
        }
      }
    }
  }
}

TEST_F(Amx, GivesItsLargestShareTheBitsOfSmallOnes) {
  constexpr size_t kStrips = AmxMultiplier::kRules.most_strips;
  const Weight weight{.outputs = kStrips * kStripRows, .inputs = 1063, .encoding = &kBf16};
  std::vector<uint16_t> stored(size_t{weight.outputs} * weight.inputs);
  for (uint16_t& value : stored) value = draw_bf16(Values::bell, random);
  const TileView tile(weight, {0, weight.outputs, reinterpret_cast<const std::byte*>(stored.data())});
  const TestRows x(AmxMultiplier::kRules.most_tokens, weight.inputs, random, 1);
  const size_t stride = cpu_costs::staged_row_bytes(weight.inputs);
  const ExactBuffer staging(x.count * stride);
  const GuardedBuffer workspace(cpu_costs::kThreadWorkspaceBytes);
  const AmxMultiplier multiplier(*kernels, weight);
  for (size_t row = 0; row < x.count; ++row) multiplier.stage(x[row], staging.data() + row * stride);

  const TestRows out[] = {{x.count, weight.outputs}, {x.count, weight.outputs}};
  const auto share = [&](Range strips, const Rows& to) {
    const Product product{.x = staging.data(),
                          .x_stride_bytes = stride,
                          .tokens = x.count,
                          .out = to.data + strips.first * kStripRows,
                          .out_stride = to.stride};
    return Share{tile, strips, product, workspace.data()};
  };
  multiplier.multiply(share({0, kStrips}, out[0]));
  for (size_t strip = 0; strip < kStrips; strip += 4)
    FloatMultiplier(*kernels, weight).multiply(share({strip, 4}, out[1]));
  EXPECT_TRUE(same_bits(out[0], out[1]));
}

TEST_F(Amx, FailsItsSelfTestIfAnyProductIsOff) {
  Kernels wrong = *kernels;
  wrong.bf16.multiply = [](const Product& product) {
    find_path("amx")->bf16.multiply(product);
    if (product.tokens > kAmxPassTokens) product.out[kAmxPassTokens * product.out_stride + 40] += 1;
  };
  EXPECT_FALSE(passes_self_test(wrong));

  // These two are right, but for their rounding.
  wrong.bf16.multiply = [](const Product& product) {
    Product part = product;
    part.steps = product.tokens == 1 ? 8 : 16;
    find_path("amx")->bf16.multiply(part);
    part.strips += part.steps * kStepBytes;
    part.x += part.steps * 4;
    part.steps = product.steps - part.steps;
    part.accumulate = true;
    find_path("amx")->bf16.multiply(part);
  };
  EXPECT_FALSE(passes_self_test(wrong));
  if (const Kernels* const other = find_path("avx512_bf16")) {
    wrong = *kernels;
    wrong.packed.multiply = other->packed.multiply;
    EXPECT_FALSE(passes_self_test(wrong));
    EXPECT_TRUE(passes_self_test(*other));
  }
}

TEST_F(Amx, ModelFaultsAsTheHardwareWould) {
  if (!is_amx_emulated) GTEST_SKIP() << "this processor has AMX";
  const GuardedBuffer memory(4 * kStepBytes);
  amx::TileConfig config{.row_bytes = {64, 16, 64, 64}, .rows = {2, 2, 4, 5}};
  EXPECT_DEATH(amx::zero_tile<0>(), "not configured");  // The self-test has released its tiles.
  amx::configure_tiles(config);
  amx::load_tile<2>(memory.data(), kStepBytes);
  amx::multiply_tiles<0, 1, 2>();
  EXPECT_DEATH(std::thread([] { amx::zero_tile<0>(); }).join(), "not configured");
  EXPECT_DEATH(amx::zero_tile<4>(), "no shape");
  EXPECT_DEATH((amx::multiply_tiles<0, 1, 3>()), "do not match");
  EXPECT_DEATH((amx::multiply_tiles<0, 2, 1>()), "do not match");
  EXPECT_DEATH(amx::load_tile<3>(memory.data(), kStepBytes), "");
  EXPECT_DEATH(amx::store_tile<3>(memory.data(), kStepBytes), "");
  config.rows[0] = 17;
  EXPECT_DEATH(amx::configure_tiles(config), "invalid");
  amx::release_tiles();
}

}  // namespace
}  // namespace snug::cpu

#endif
