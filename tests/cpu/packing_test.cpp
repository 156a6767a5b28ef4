#include <algorithm>

#include "backend/cpu/linear.h"
#include "backend/cpu/packed_run.h"
#include "backend/cpu/packer.h"
#include "backend/cpu/tile_view.h"
#include "cpu/test_rows.h"
#include "support/bf16_values.h"

namespace snug::cpu {
namespace {

constexpr Values kEverySort[] = {Values::bell,     Values::pruned,    Values::outliers, Values::zeros,
                                 Values::denormal, Values::scattered, Values::any_bits};

// One matrix, as a file holds it and packed. It is served as the one or the other.
class PackedMatrix final : public WeightSource {
 public:
  PackedMatrix(uint32_t outputs, uint32_t inputs, Values values, Random& random)
      : stored(size_t{outputs} * inputs),
        placement_{outputs, outputs, 1, true},
        model_{.weights = {{.outputs = outputs, .inputs = inputs, .encoding = &kBf16}}},
        block_(cpu_costs::block_bytes(weight(), placement_, outputs)),
        spill_(most_spill_bytes()) {
    for (uint16_t& value : stored) value = draw_bf16(values, random);
  }

  [[nodiscard]] const Weight& weight() const { return model_.weights[0]; }
  [[nodiscard]] uint64_t most_spill_bytes() const {
    return cpu_costs::most_spill_bytes(weight(), placement_);
  }
  [[nodiscard]] uint64_t allowed_spill_bytes() const {
    return cpu_costs::held_bytes(weight(), placement_, weight().outputs) -
           cpu_costs::block_bytes(weight(), placement_, weight().outputs);
  }

  bool pack(Device& device, SpillRoom& room, uint64_t room_bytes) {
    room.add({spill_.data(), room_bytes});
    return pack_tile(device, weight(), tile(false), block_.data(), room);
  }

  // Returns the bytes spilled.
  uint64_t pack(Device& device) {
    SpillRoom room;
    EXPECT_TRUE(pack(device, room, most_spill_bytes()));
    return room.taken_bytes();
  }

  [[nodiscard]] Tile tile(bool is_packed, uint32_t line = 0) const {
    const uint32_t lines = weight().outputs;
    if (is_packed) return {line, lines - line, block_.data(), line, lines, true};
    return {line, lines - line, reinterpret_cast<const std::byte*>(&stored[size_t{line} * weight().inputs])};
  }

  TestRows times(Device& device, const TestRows& x, bool is_packed) {
    serves_packed_ = is_packed;
    TestRows out(x.count, weight().outputs);
    const ExactBuffer staging(x.count * cpu_costs::staged_row_bytes(weight().inputs));
    multiply(device, model_, 0, *this, x, staging.data(), out);
    // Which NaN comes of two depends on the order of operands that the compiler chose.
    for (float& sum : std::span(out.data, out.count * out.stride)) sum = std::isnan(sum) ? NAN : sum;
    return out;
  }

  std::vector<uint16_t> stored;

 private:
  [[nodiscard]] const float* vector(WeightId /*weight*/) const override { return nullptr; }
  void prefetch(WeightId /*weight*/) override {}
  Tile acquire(WeightId /*weight*/, uint32_t /*first_line*/) override { return tile(serves_packed_); }
  void release(WeightId /*weight*/, const Tile& /*tile*/) override {}
  Tile line(WeightId /*weight*/, uint32_t line) override { return tile(serves_packed_, line); }
  void expect_experts(uint32_t /*mixture*/, std::span<const uint32_t> /*row_counts*/) override {}
  void begin_expert(uint32_t /*mixture*/, uint32_t /*expert*/) override {}

  Placement placement_;
  ModelDescription model_;
  ExactBuffer block_;
  ExactBuffer spill_;
  bool serves_packed_ = false;
};

class PackedWeights : public testing::Test {
 protected:
  PackedWeights() {
    for (const Kernels* kernels : usable_kernels()) devices.push_back(std::make_unique<Device>(*kernels, 2));
  }

  Random random{10};
  std::vector<std::unique_ptr<Device>> devices;
};

// Rows are read by the portable path, so this also shows that the paths share a layout.
TEST_F(PackedWeights, LoseNoBitOfAnyValue) {
  for (const Values values : kEverySort) {
    PackedMatrix matrix(35, 1048, values, random);
    for (const std::unique_ptr<Device>& device : devices) {
      matrix.pack(*device);
      const TestRows rows[] = {{35, 1048}, {35, 1048}};
      for (uint32_t line = 0; line < 35; ++line) {
        for (const bool is_packed : {false, true})
          TileView(matrix.weight(), matrix.tile(is_packed, line)).read_row(rows[is_packed ? 1 : 0][line]);
      }
      EXPECT_TRUE(same_bits(rows[0], rows[1])) << device->kernels().name << ", " << static_cast<int>(values);
    }
  }
}

TEST_F(PackedWeights, KeepAnyOneHighByteAmongOrdinaryOnes) {
  PackedMatrix matrix(16, 32, Values::bell, random);
  const ExactBuffer strips[] = {ExactBuffer(4 * kPlainUnitBytes), ExactBuffer(4 * kPlainUnitBytes)};
  for (uint32_t high = 0; high < 256; ++high) {
    uint16_t& place = matrix.stored[random.below(matrix.stored.size())];
    const uint16_t ordinary = std::exchange(place, high << 8 | random.below(256));
    for (const std::unique_ptr<Device>& device : devices) {
      matrix.pack(*device);
      for (const bool is_packed : {false, true}) {
        Product laid{};
        TileView(matrix.weight(), matrix.tile(is_packed))
            .supply(device->kernels(), {0, 1}, {0, 32}, strips[is_packed ? 1 : 0].data(), laid);
      }
      ASSERT_EQ(std::memcmp(strips[0].data(), strips[1].data(), 4 * kPlainUnitBytes), 0)
          << device->kernels().name << ", high byte " << high;
    }
    place = ordinary;
  }
}

TEST_F(PackedWeights, GiveTheProductsOfPlainOnes) {
  for (const Values values : kEverySort) {
    const auto [outputs, inputs] =
        values == Values::bell || values == Values::outliers ? std::pair(147, 1064) : std::pair(70, 40);
    PackedMatrix matrix(outputs, inputs, values, random);
    for (const std::unique_ptr<Device>& device : devices) {
      matrix.pack(*device);
      for (const size_t tokens : {1, 2, 3, 4, 5, 6, 7, 16, 41}) {
        const TestRows x(tokens, inputs, random, 1);
        EXPECT_TRUE(same_bits(matrix.times(*device, x, true), matrix.times(*device, x, false)))
            << device->kernels().name << ", " << static_cast<int>(values) << ", " << tokens << " tokens";
      }
    }
  }
}

TEST_F(PackedWeights, SpillNoMoreThanPlannedUnlessTheyAreOdd) {
  for (const Values values : {Values::bell, Values::pruned, Values::zeros, Values::denormal}) {
    PackedMatrix matrix(64, 2048, values, random);
    for (const std::unique_ptr<Device>& device : devices)
      EXPECT_LE(matrix.pack(*device), matrix.allowed_spill_bytes()) << static_cast<int>(values);
  }
  PackedMatrix matrix(64, 2048, Values::any_bits, random);
  EXPECT_EQ(matrix.pack(*devices.back()), matrix.most_spill_bytes());
}

TEST_F(PackedWeights, SpillAnOutlierRatherThanAllThatIsSmall) {
  PackedMatrix matrix(16, 512, Values::bell, random);
  matrix.stored[77] = round_to_bf16(6);
  EXPECT_LE(matrix.pack(*devices.back()), 3 * kPlaneBytes);
}

TEST_F(PackedWeights, GiveTheirRoomBackIfItIsTooSmall) {
  PackedMatrix matrix(48, 1024, Values::any_bits, random);
  const uint64_t room_bytes = matrix.most_spill_bytes() - kPlaneBytes;
  SpillRoom room;
  EXPECT_FALSE(matrix.pack(*devices.back(), room, room_bytes));
  EXPECT_EQ(room.taken_bytes(), 0U);
  EXPECT_NE(room.take(room_bytes), nullptr);
  EXPECT_EQ(room.take(1), nullptr);
}

}  // namespace
}  // namespace snug::cpu
