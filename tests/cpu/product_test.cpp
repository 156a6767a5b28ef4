#include <algorithm>
#include <optional>

#include "backend/cpu/costs/input_cuts.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/tile_view.h"
#include "backend/cpu/weight_reader.h"
#include "cpu/test_rows.h"
#include "graph/placement.h"
#include "support/stored_numbers.h"
#include "support/support.h"

namespace snug::cpu {
namespace {

constexpr WeightId kMatrix = 0;
constexpr uint32_t kOneTile = 1 << 20;

// One matrix, with its companions, as a file would hold it and as plain numbers.
struct Matrix {
  ModelDescription model;
  std::vector<std::vector<std::byte>> stored;  // By weight.
  std::vector<double> values;                  // [output][input]

  [[nodiscard]] const Weight& weight() const { return model.weights[kMatrix]; }

  WeightId add(const Weight& weight) {
    model.weights.push_back(weight);
    stored.emplace_back(weight.range_of(0, weight.line_count()).size_bytes, std::byte{0xff});
    return static_cast<WeightId>(stored.size() - 1);
  }

  WeightId add_companion(const Encoding& encoding, uint32_t size) {
    return add({.role = WeightRole::companion, .outputs = 1, .inputs = size, .encoding = &encoding});
  }

  [[nodiscard]] std::string label() const {
    return fmt::format("{}, {} by {}, input-major {}, gap {}, groups of {}", weight().encoding->name,
                       weight().outputs, weight().inputs, weight().input_major, weight().line_gap_bytes,
                       weight().groups.value_or(Groups{}).size);
  }
};

Matrix float_matrix(const Encoding& encoding, uint32_t outputs, uint32_t inputs, bool input_major,
                    uint32_t gap_elements, Random& random) {
  Matrix matrix;
  matrix.add({.outputs = outputs,
              .inputs = inputs,
              .input_major = input_major,
              .encoding = &encoding,
              .line_gap_bytes = encoding.bytes_for(gap_elements)});
  for (uint32_t output = 0; output < outputs; ++output) {
    for (uint32_t input = 0; input < inputs; ++input) {
      const uint64_t offset_bytes = (input_major ? input : output) * matrix.weight().line_stride_bytes() +
                                    encoding.bytes_for(input_major ? output : input);
      matrix.values.push_back(
          store_number(encoding, random.within(1), &matrix.stored[kMatrix][offset_bytes]));
    }
  }
  return matrix;
}

Matrix block_matrix(const Encoding& encoding, uint32_t outputs, uint32_t inputs, Random& random) {
  Matrix matrix;
  matrix.add({.outputs = outputs, .inputs = inputs, .encoding = &encoding});
  std::vector<float> values(encoding.block_inputs());
  for (size_t at = 0; at < matrix.stored[kMatrix].size(); at += encoding.blocks->bytes) {
    store_block(encoding, random, 1, &matrix.stored[kMatrix][at], values.data());
    matrix.values.insert(matrix.values.end(), values.begin(), values.end());
  }
  return matrix;
}

std::vector<const Encoding*> ggml_blocks() {
  std::vector<const Encoding*> all;
  for (const Encoding& encoding : block_encodings()) {
    if (ggml_type_of(encoding)) all.push_back(&encoding);
  }
  return all;
}

enum class Indices { none, in_order, act_order };

struct CodeShape {
  const Encoding* encoding;
  uint32_t outputs;
  uint32_t inputs;
  uint32_t group_size;
  Indices indices = Indices::none;
  const Encoding* scale_encoding = &kF16;
};

// Any bytes are valid codes and zeros, so the reference layout alone says what they mean.
Matrix code_matrix(const CodeShape& shape, Random& random) {
  const Encoding& encoding = *shape.encoding;
  Matrix matrix;
  matrix.add({"w.qweight", WeightRole::matrix, shape.outputs, shape.inputs, true, false, &encoding});
  Groups groups{shape.group_size, static_cast<uint32_t>(ceil_div(shape.inputs, shape.group_size))};
  groups.scales = matrix.add_companion(*shape.scale_encoding, groups.count * shape.outputs);
  groups.zeros = matrix.add_companion(kWords, groups.count * shape.outputs * encoding.bits / 32);
  for (const WeightId id : {kMatrix, *groups.zeros}) {
    for (std::byte& byte : matrix.stored[id]) byte = static_cast<std::byte>(random.below(256));
  }
  std::vector<double> scales(size_t{groups.count} * shape.outputs);
  for (size_t i = 0; i < scales.size(); ++i) {
    scales[i] = store_number(*shape.scale_encoding, random.within(1) / static_cast<float>(1 << encoding.bits),
                             &matrix.stored[groups.scales][shape.scale_encoding->bytes_for(i)]);
  }
  std::vector<uint32_t> group_of = random.permutation(shape.inputs);
  if (shape.indices != Indices::act_order) std::ranges::sort(group_of);
  for (uint32_t& group : group_of) group /= shape.group_size;
  if (shape.indices != Indices::none) {
    groups.indices = matrix.add_companion(kWords, shape.inputs);
    std::memcpy(matrix.stored.back().data(), group_of.data(), matrix.stored.back().size());
  }
  matrix.model.weights[kMatrix].groups = groups;

  for (uint32_t output = 0; output < shape.outputs; ++output) {
    for (uint32_t input = 0; input < shape.inputs; ++input) {
      const size_t row = size_t{group_of[input]} * shape.outputs;
      const double code =
          encoding.codes->code(matrix.stored[kMatrix].data(), encoding.bits, shape.outputs, output, input);
      const double zero =
          encoding.codes->zero(&matrix.stored[*groups.zeros][encoding.bytes_for(row)], encoding.bits, output);
      matrix.values.push_back(scales[row + output] * (code - zero));
    }
  }
  return matrix;
}

struct ScaledShape {
  const Encoding* encoding;
  uint32_t outputs;
  uint32_t inputs;
  uint32_t group_size;
  const Encoding* scale_encoding = &kF32;  // Bytes stand for nested scales.
  uint32_t outputs_per_scale = 1;
  uint32_t groups_per_scale = 1;
};

// Its lines are rows, and its scales lie outside. The plain references say what its bytes mean.
Matrix scaled_matrix(const ScaledShape& shape, Random& random) {
  const Encoding& encoding = *shape.encoding;
  Matrix matrix;
  matrix.add({.outputs = shape.outputs, .inputs = shape.inputs, .encoding = &encoding});
  const auto add_numbers = [&](const Encoding& type, size_t count, float limit) {
    const WeightId id = matrix.add_companion(type, count);
    for (std::byte& byte : matrix.stored[id])
      byte = static_cast<std::byte>(&type == &kE8m0 ? random.from_to(115, 124) : random.below(256));
    for (size_t i = 0; limit > 0 && i < count; ++i)
      store_number(type, random.within(limit), &matrix.stored[id][type.bytes_for(i)]);
    return id;
  };
  const float limit = encoding.bits == 8 ? 0x1p-9F : 0x1p-4F;
  Groups groups{shape.group_size, static_cast<uint32_t>(ceil_div(shape.inputs, shape.group_size))};
  groups.outputs_per_scale = shape.outputs_per_scale;
  groups.groups_per_scale = shape.groups_per_scale;
  const size_t count =
      ceil_div(ceil_div(shape.outputs, shape.outputs_per_scale) * groups.count, shape.groups_per_scale);
  groups.scales = add_numbers(*shape.scale_encoding, count, shape.scale_encoding->bits > 8 ? limit : 0);
  if (shape.scale_encoding == &kBytes)
    groups.nested = {add_numbers(kF32, 256, 1), add_numbers(kF32, ceil_div(count, 7), limit), 7, 0.01F};
  if (encoding.codes != nullptr)
    groups.zeros = add_numbers(kWords, ceil_div(shape.outputs * encoding.bits, 32) * groups.count, 0);
  for (std::byte& byte : matrix.stored[kMatrix]) byte = static_cast<std::byte>(random.below(256));
  matrix.model.weights[kMatrix].groups = groups;

  const auto data = [&](std::optional<WeightId> id) { return id ? matrix.stored[*id].data() : nullptr; };
  const Companions companions{shape.scale_encoding,         data(groups.scales),
                              data(groups.zeros),           nullptr,
                              data(groups.companions()[1]), data(groups.companions()[2])};
  std::vector<float> values(round_up(shape.inputs, encoding.block_inputs()));
  std::vector<std::byte> row(encoding.bytes_for(values.size()));
  for (size_t output = 0; output < shape.outputs; ++output) {
    std::memcpy(row.data(), data(kMatrix) + output * matrix.weight().line_bytes(),
                matrix.weight().line_bytes());
    if (encoding.blocks != nullptr) encoding.decode(row.data(), values.size(), values.data());
    for (size_t input = 0; input < shape.inputs; ++input) {
      const size_t group = input / groups.size;
      const size_t bit = input * encoding.bits;
      const auto code =
          static_cast<double>(static_cast<uint32_t>(row[bit / 8]) >> bit % 8 & ((1U << encoding.bits) - 1));
      const double value = encoding.blocks != nullptr
                               ? values[input]
                               : code - companions.zero_of(matrix.weight(), output, group);
      matrix.values.push_back(value * companions.scale_of(matrix.weight(), output, group));
    }
  }
  return matrix;
}

std::vector<ScaledShape> scaled_shapes() {
  return {{&kFp8, 150, 651, 128, &kF32, 128},
          {&kFp8, 40, 4200, 96, &kBf16, 24},
          {&kInt8, 37, 531, 531, &kF16},
          {&kMxfp4Split, 35, 4128, 32, &kE8m0},
          {&kNf4, 33, 576, 64, &kBytes},
          {&kFp4, 21, 560, 16, &kBytes, 1, 4},
          {find_packed_rows(4), 70, 640, 128, &kBf16},
          {find_packed_rows(8), 35, 540, 20, &kF16}};
}

// Serves a matrix in tiles, some of them resident. Streamed ones lie at odd addresses.
class Tiles final : public WeightSource {
 public:
  void expect_experts(uint32_t /*mixture*/, std::span<const uint32_t> /*row_counts*/) override {}
  void begin_expert(uint32_t /*mixture*/, uint32_t /*expert*/) override {}
  Tiles(const Matrix& matrix, Device& device, uint32_t tile_lines, uint32_t resident_percent)
      : matrix_(matrix), placement_{matrix.weight().line_count(), tile_lines}, copies_(matrix.stored.size()) {
    placement_.resident_tiles = placement_.tile_count() * resident_percent / 100;
    block_.emplace(cpu_costs::resident_bytes(matrix.weight(), placement_.resident_lines()));
    for (uint32_t tile = 0; tile < placement_.tile_count(); ++tile) {
      if (!placement_.is_resident(tile)) continue;
      make_resident(device, matrix.weight(),
                    read(kMatrix, placement_.first_line(tile), placement_.lines_in(tile)), block_->data(),
                    placement_.resident_before(tile) * tile_lines, placement_.resident_lines());
    }
  }

  [[nodiscard]] const float* vector(WeightId /*weight*/) const override { return nullptr; }
  [[nodiscard]] bool holds_whole(WeightId /*weight*/) const override { return placement_.is_all_resident(); }
  void prefetch(WeightId weight) override { prefetched.push_back(weight); }

  Tile acquire(WeightId weight, uint32_t first_line) override {
    ++held_count;
    if (first_line == 0) acquired.push_back(weight);
    if (weight != kMatrix && placement_.is_all_resident()) return {0, 1, matrix_.stored[weight].data()};
    if (weight != kMatrix) return read(weight, 0, 1);
    const uint32_t lines = placement_.is_all_resident()
                               ? placement_.line_count
                               : placement_.lines_in(first_line / placement_.tile_lines);
    return lines_from(first_line, lines);
  }

  void release(WeightId weight, const Tile& /*tile*/) override {
    --held_count;
    copies_[weight].reset();
  }

  Tile line(WeightId /*weight*/, uint32_t line) override { return lines_from(line, 1); }

  std::vector<WeightId> prefetched;
  std::vector<WeightId> acquired;
  int held_count = 0;

 private:
  Tile lines_from(uint32_t first_line, uint32_t lines) {
    const uint32_t tile = first_line / placement_.tile_lines;
    if (!placement_.is_resident(tile)) return read(kMatrix, first_line, lines);
    return {first_line, lines, block_->data(),
            placement_.resident_before(tile) * placement_.tile_lines + first_line % placement_.tile_lines,
            placement_.resident_lines()};
  }

  Tile read(WeightId weight, uint32_t first_line, uint32_t lines) {
    const FileRange range = matrix_.model.weights[weight].range_of(first_line, lines);
    std::byte* const data = copies_[weight].emplace(range.size_bytes + 1).data() + 1;
    std::memcpy(data, &matrix_.stored[weight][range.offset_bytes], range.size_bytes);
    return {first_line, lines, data};
  }

  const Matrix& matrix_;
  Placement placement_;
  std::optional<ExactBuffer> block_;
  std::vector<std::optional<ExactBuffer>> copies_;  // By weight.
};

TestRows product(Device& device, const Matrix& matrix, Tiles& tiles, const TestRows& x,
                 size_t tokens_at_once) {
  TestRows out(x.count, matrix.weight().outputs);
  for (size_t first = 0; first < x.count; first += tokens_at_once) {
    const size_t count = std::min(tokens_at_once, x.count - first);
    const ExactBuffer staging(count * cpu_costs::staged_row_bytes(matrix.weight().inputs));
    multiply(device, matrix.model, kMatrix, tiles, x.part(first, count), staging.data(),
             out.part(first, count));
  }
  return out;
}

// For inputs of at most 1, each of which a kernel may round by `input_error`.
std::vector<Expected> reference(const Matrix& matrix, const Rows& x, double input_error) {
  std::vector<Expected> expected;
  for (size_t token = 0; token < x.count; ++token) {
    const float* const inputs = x[token];
    for (size_t output = 0; output < matrix.weight().outputs; ++output) {
      const double* const weights = &matrix.values[output * x.width];
      double sum = 0;
      double magnitude = 0;
      for (size_t input = 0; input < x.width; ++input) {
        sum += weights[input] * inputs[input];
        magnitude += weights[input] < 0 ? -weights[input] : weights[input];
      }
      expected.push_back({sum, static_cast<double>(x.width) * 0x1p-22 + magnitude * input_error});
    }
  }
  return expected;
}

class Products : public testing::Test {
 protected:
  Products() {
    for (const Kernels* kernels : usable_kernels()) {
      one_thread.push_back(std::make_unique<Device>(*kernels, 1));
      three_threads.push_back(std::make_unique<Device>(*kernels, 3));
    }
  }

  void expect_reference(const Matrix& matrix, const TestRows& x, double input_error) {
    const std::vector<Expected> expected = reference(matrix, x, input_error);
    for (const std::unique_ptr<Device>& device : one_thread) {
      for (const uint32_t resident_percent : {0, 100}) {
        Tiles tiles(matrix, *device, kOneTile, resident_percent);
        EXPECT_TRUE(is_close(product(*device, matrix, tiles, x, x.count), expected))
            << device->kernels().name << ": " << matrix.label() << ", " << x.count << " tokens, "
            << resident_percent << "% resident";
      }
    }
  }

  void expect_right(const Matrix& matrix, size_t tokens) {
    const Encoding& encoding = *matrix.weight().encoding;
    const TestRows x(tokens, matrix.weight().inputs, random, 1);
    if (&encoding == &kBf16) {
      // One path rounds inputs to bf16. That bound is loose, so try too with inputs that it cannot change.
      expect_reference(matrix, x, 0x1p-9);
      std::byte stored[2];
      for (float& input : std::span(x.data, x.count * x.stride)) input = store_number(kBf16, input, stored);
    }
    // Integer kernels round inputs by up to half a step of int16.
    expect_reference(matrix, x, encoding.codes != nullptr || encoding.blocks != nullptr ? 0x1p-16 : 0);
  }

  void expect_same_bits_however_cut(const Matrix& matrix) {
    const TestRows x(75, matrix.weight().inputs, random, 1);
    for (size_t path = 0; path < one_thread.size(); ++path) {
      Tiles whole(matrix, *one_thread[path], kOneTile, 0);
      const TestRows expected = product(*one_thread[path], matrix, whole, x, x.count);
      for (const size_t tokens : {1, 2, 5, 7, 16, 36, 75}) {
        Device& device = *(random.below(2) == 0 ? one_thread : three_threads)[path];
        const uint32_t tile_lines =
            cpu_costs::tile_unit_lines(matrix.weight()) * random.one_of({1, 1, 3, 4, 1024});
        const uint32_t resident_percent = random.one_of({0, 30, 70, 100});
        Tiles tiles(matrix, device, tile_lines, resident_percent);
        EXPECT_TRUE(same_bits(product(device, matrix, tiles, x, tokens), expected))
            << device.kernels().name << ": " << matrix.label() << ", " << tokens
            << " tokens at once, tiles of " << tile_lines << ", " << resident_percent << "% resident, "
            << device.pool().thread_count() << " threads";
      }
    }
  }

  Random random{1};
  std::vector<std::unique_ptr<Device>> one_thread;  // By path.
  std::vector<std::unique_ptr<Device>> three_threads;
};

TEST_F(Products, OfFloatsMatchTheReference) {
  constexpr uint32_t kShapes[][3] = {{1, 1, 1},    {15, 17, 2},  {16, 16, 3},  {17, 15, 5}, {63, 65, 6},
                                     {65, 63, 7},  {33, 511, 4}, {3, 513, 37}, {513, 3, 1}, {129, 17, 80},
                                     {511, 2, 13}, {5, 1025, 1}, {17, 4101, 9}};
  for (const Encoding* encoding : {&kF32, &kF16, &kBf16}) {
    for (const auto& [outputs, inputs, tokens] : kShapes) {
      for (const bool input_major : {false, true}) {
        for (const uint32_t gap : {0, 3}) {
          expect_right(float_matrix(*encoding, outputs, inputs, input_major, gap, random), tokens);
        }
      }
    }
  }
}

TEST_F(Products, OfGptqMatchTheReference) {
  for (const uint32_t bits : {3, 4, 8}) {
    const uint32_t unit = bits == 3 ? 32 : 32 / bits;  // The fewest codes that fill whole words.
    for (const bool first_version : {true, false}) {
      const Encoding* const gptq = find_gptq(bits, first_version);
      const CodeShape shapes[] = {{gptq, unit, unit, unit},
                                  {gptq, 64 + unit, 128, 32, Indices::in_order},
                                  {gptq, 3 * unit, 160, 64, Indices::none, &kBf16},
                                  {gptq, 32, 288, 96, Indices::none, &kF32},
                                  {gptq, 32, 512 + unit, 512 + unit},
                                  {gptq, 32, 160, 160, Indices::in_order},
                                  {gptq, unit, 544, 1},
                                  {gptq, 32, 96, 20},
                                  {gptq, 256 + 32, 96, 48},
                                  {gptq, 32 + unit, 544, 128, Indices::act_order},
                                  {gptq, 32, Groups::kMostUnordered, 1, Indices::act_order}};
      for (const CodeShape& shape : shapes) {
        const Matrix matrix = code_matrix(shape, random);
        for (const size_t tokens : {1, 7}) expect_right(matrix, tokens);
      }
    }
  }
}

// The most groups that a thread's workspace holds at once, and then one block more.
TEST_F(Products, OfLongRowsInSmallGroupsMatchTheReference) {
  for (const uint32_t bits : {4, 8}) {
    expect_right(code_matrix({find_gptq(bits, true), 64, 4096 + 16, 16}, random), 1);
    expect_right(code_matrix({find_gptq(bits, true), 256, 1024 + 16, 16}, random), 2);
    expect_right(code_matrix({find_gptq(bits, true), 24, 1024 + 16, 16}, random), 37);
  }
}

TEST_F(Products, OfAwqMatchTheReference) {
  const CodeShape shapes[] = {{&kAwq4, 8, 1, 1},      {&kAwq4, 24, 33, 16},   {&kAwq4, 72, 128, 32},
                              {&kAwq4, 56, 384, 128}, {&kAwq4, 16, 513, 513}, {&kAwq4, 8, 4096 + 160, 256}};
  for (const CodeShape& shape : shapes) {
    const Matrix matrix = code_matrix(shape, random);
    for (const size_t tokens : {1, 2, 11}) expect_right(matrix, tokens);
  }
}

TEST_F(Products, OfBlocksMatchTheReference) {
  for (const Encoding* encoding : ggml_blocks()) {
    const uint32_t unit = encoding->block_inputs();
    expect_right(block_matrix(*encoding, 1, unit, random), 1);
    expect_right(block_matrix(*encoding, 37, 3 * unit, random), 7);
    expect_right(block_matrix(*encoding, 17, 4096 + unit, random), 2);
    expect_right(block_matrix(*encoding, 17, 2048 + unit, random), 14);
  }
}

// Winograd's inner product adds codes to inputs in 16 bits, and a lone token's are cut into signed bytes.
TEST_F(Products, OfBlocksByTheLargestInputsDoNotOverflow) {
  for (const Encoding* encoding : ggml_blocks()) {
    const Matrix matrix = block_matrix(*encoding, 32, 512, random);
    const TestRows x(15, 512, random, 1);
    for (float& input : std::span(x.data, x.count * x.stride)) input = input < 0 ? -1 : 1;
    expect_reference(matrix, x, 0x1p-16);
    const TestRows one(1, 512);
    std::copy_n(x[0], 512, one[0]);
    expect_reference(matrix, one, 0x1p-16);
  }
}

TEST_F(Products, OfBlocksHaveTheSameBitsHoweverCut) {
  for (const Encoding* encoding : ggml_blocks())
    expect_same_bits_however_cut(block_matrix(*encoding, 70, 512 + encoding->block_inputs(), random));
}

TEST_F(Products, WithScalesOutsideMatchTheReferenceHoweverCut) {
  for (const ScaledShape& shape : scaled_shapes()) {
    const Matrix matrix = scaled_matrix(shape, random);
    for (const size_t tokens : {1, 7}) expect_right(matrix, tokens);
    expect_same_bits_however_cut(matrix);
  }
}

Matrix narrowed(Matrix matrix, const Encoding& encoding) {
  Weight& weight = matrix.model.weights[kMatrix];
  weight.narrowed_from = std::exchange(weight.encoding, &encoding);
  return matrix;
}

TEST_F(Products, OfNarrowedWeightsHaveTheSameBitsHoweverCut) {
  for (const bool input_major : {false, true}) {
    expect_same_bits_however_cut(narrowed(float_matrix(kBf16, 37, 672, input_major, 1, random), kQ40));
    expect_same_bits_however_cut(narrowed(float_matrix(kF32, 37, 672, input_major, 0, random), kQ60));
    expect_same_bits_however_cut(narrowed(float_matrix(kF16, 37, 672, input_major, 0, random), kQ80));
    expect_same_bits_however_cut(narrowed(float_matrix(kF32, 37, 531, input_major, 0, random), kF16));
  }
}

// Streamed rows are narrowed by the portable path, and resident ones by the device's.
TEST_F(Products, NarrowRowsAlikeOnEveryPath) {
  Matrix wide = float_matrix(kF32, 20, 544, false, 0, random);
  const float extremes[] = {65519, -1e6F, 3e-8F, -6.1e-5F, 0x1.002p0F, 0x1.01p0F};
  std::memcpy(wide.stored[kMatrix].data(), extremes, sizeof(extremes));
  for (const Encoding* encoding : {&kF16, &kBf16, &kQ80, &kQ60, &kQ50, &kQ40}) {
    const Matrix table = narrowed(wide, *encoding);
    const auto read = [&](Device& device, uint32_t resident_percent) {
      Tiles tiles(table, device, 16, resident_percent);
      TestRows rows(20, 544);
      for (uint32_t line = 0; line < 20; ++line)
        TileView(table.weight(), tiles.line(kMatrix, line)).read_row(rows[line]);
      return rows;
    };
    const TestRows streamed = read(*one_thread[0], 0);
    for (const std::unique_ptr<Device>& device : one_thread)
      EXPECT_TRUE(same_bits(read(*device, 100), streamed)) << device->kernels().name << ": " << table.label();
    std::vector<Expected> expected;
    for (size_t i = 0; i < wide.values.size(); ++i) {
      const float value = i < std::size(extremes) ? extremes[i] : static_cast<float>(wide.values[i]);
      std::byte stored[2];
      const double step_error = encoding == &kQ80 ? 0.0045 : 2.016 / (1 << encoding->bits);
      expected.push_back(encoding->blocks == nullptr ? Expected{store_number(*encoding, value, stored), 0}
                                                     : Expected{value, i < 32 ? 1e6 : step_error});
    }
    EXPECT_TRUE(is_close(streamed, expected)) << table.label();
  }
}

TEST_F(Products, OfTheLargestCodesAndInputsDoNotOverflow) {
  const TestRows x(3, 1024);
  for (size_t token = 0; token < x.count; ++token)
    std::fill_n(x[token], x.width, static_cast<float>(token) - 1);
  for (const uint32_t bits : {4, 8}) {
    Matrix matrix = code_matrix({find_gptq(bits, false), 16, 1024, 1024}, random);
    const Groups& groups = *matrix.weight().groups;
    std::ranges::fill(matrix.stored[kMatrix], std::byte{0xff});
    std::ranges::fill(matrix.stored[*groups.zeros], std::byte{0});
    for (size_t output = 0; output < 16; ++output)
      store_number(kF16, 0x1p-8F, &matrix.stored[groups.scales][2 * output]);
    std::ranges::fill(matrix.values, ((1 << bits) - 1) * 0x1p-8);
    expect_reference(matrix, x, 0);
  }
}

TEST_F(Products, OfFloatsHaveTheSameBitsHoweverCut) {
  for (const Encoding* encoding : {&kF32, &kF16, &kBf16}) {
    expect_same_bits_however_cut(float_matrix(*encoding, 137, 531, false, 0, random));
    expect_same_bits_however_cut(float_matrix(*encoding, 137, 531, true, 1, random));
  }
}

TEST_F(Products, OfCodesHaveTheSameBitsHoweverCut) {
  const CodeShape shapes[] = {{find_gptq(4, true), 136, 544, 128},
                              {find_gptq(4, false), 24, 4096 + 288, 96},
                              {find_gptq(4, true), 72, 544, 544},
                              {find_gptq(4, true), 72, 640, 32, Indices::act_order},
                              {find_gptq(3, true), 64, 672, 64},
                              {find_gptq(8, false), 36, 644, 48},
                              {find_gptq(8, true), 276, 272, 16},
                              {&kAwq4, 72, 640, 256},
                              {&kAwq4, 40, 645, 64}};
  for (const CodeShape& shape : shapes) expect_same_bits_however_cut(code_matrix(shape, random));
}

// The sampler can then report damage, which rounding to integers might otherwise hide.
TEST_F(Products, HaveTheSameBitsTogetherAsAlone) {
  std::vector<Matrix> matrices;
  matrices.push_back(float_matrix(kBf16, 70, 200, false, 0, random));
  matrices.push_back(block_matrix(*ggml_blocks()[0], 150, 512, random));
  matrices.push_back(code_matrix({find_gptq(4, true), 136, 544, 128}, random));
  for (const Matrix& matrix : matrices) {
    const TestRows x(40, matrix.weight().inputs, random, 1);
    for (const std::unique_ptr<Device>& device : three_threads) {
      for (const auto& [resident_percent, room_rows] : {std::pair(100, 40), {100, 20}, {50, 20}}) {
        Tiles tiles(matrix, *device, cpu_costs::tile_unit_lines(matrix.weight()), resident_percent);
        const TestRows expected = product(*device, matrix, tiles, x, x.count);
        // More terms than one job takes. Each run of rows comes twice, as for a gate and an up.
        const TestRows outs[] = {{x.count, expected.width}, {x.count, expected.width}};
        std::vector<Term> terms;
        for (size_t first = 0; first < x.count;) {
          const size_t count = first == 0 ? 17 : first == 17 ? 3 : 1;
          for (const TestRows& out : outs)
            terms.push_back({kMatrix, x.part(first, count), out.part(first, count)});
          first += count;
        }
        const size_t room_bytes = room_rows * cpu_costs::staged_row_bytes(matrix.weight().inputs);
        const ExactBuffer staging(room_bytes);
        multiply_together(*device, matrix.model, terms, tiles, {staging.data(), room_bytes});
        for (const TestRows& out : outs)
          EXPECT_TRUE(same_bits(out, expected)) << device->kernels().name << ": " << matrix.label();
        EXPECT_EQ(tiles.held_count, 0);
      }
    }
  }
}

TEST_F(Products, PassOnANanOnlyToItsOwnToken) {
  const Matrix matrices[] = {float_matrix(kBf16, 16, 64, false, 0, random),
                             code_matrix({find_gptq(4, true), 16, 64, 32}, random),
                             block_matrix(kQ40, 16, 64, random)};
  const TestRows x(2, 64, random, 1);
  x[0][1] = NAN;
  for (const Matrix& matrix : matrices) {
    for (const std::unique_ptr<Device>& device : one_thread) {
      Tiles tiles(matrix, *device, kOneTile, 100);
      const TestRows out = product(*device, matrix, tiles, x, 2);
      for (size_t output = 0; output < out.width; ++output) {
        EXPECT_TRUE(std::isnan(out[0][output]) && std::isfinite(out[1][output]))
            << device->kernels().name << ": " << matrix.label();
      }
    }
  }
}

TEST_F(Products, AcquireWhatWasPrefetchedInThatOrder) {
  const Matrix matrix = code_matrix({find_gptq(4, true), 16, 256, 32, Indices::act_order}, random);
  Tiles tiles(matrix, *one_thread[0], 128, 0);
  prefetch_matrix(matrix.model, kMatrix, tiles);
  product(*one_thread[0], matrix, tiles, TestRows(1, 256, random, 1), 1);
  EXPECT_EQ(tiles.acquired.size(), 4U);
  EXPECT_EQ(tiles.acquired, tiles.prefetched);
  EXPECT_EQ(tiles.held_count, 0);
}

TEST_F(Products, RefuseAGroupThatDoesNotExist) {
  for (const int32_t group : {2, -1}) {
    Matrix matrix = code_matrix({find_gptq(4, true), 16, 64, 32, Indices::in_order}, random);
    std::memcpy(&matrix.stored.back()[63 * sizeof(group)], &group, sizeof(group));
    Tiles tiles(matrix, *one_thread[0], kOneTile, 0);
    EXPECT_TRUE(is_refused({"g_idx", "w.qweight", fmt::format("group {}", group)},
                           [&] { product(*one_thread[0], matrix, tiles, TestRows(1, 64, random, 1), 1); }));
    EXPECT_EQ(tiles.held_count, 0);
  }
}

TEST_F(Products, LeaveAnyRectangleReadable) {
  std::vector<Matrix> matrices;
  for (const Encoding* encoding : {&kF32, &kF16, &kBf16})
    matrices.push_back(float_matrix(*encoding, 21, 531, false, 1, random));
  for (const Encoding* encoding : ggml_blocks())
    matrices.push_back(block_matrix(*encoding, 21, 512 + encoding->block_inputs(), random));
  for (const ScaledShape& shape : scaled_shapes()) matrices.push_back(scaled_matrix(shape, random));
  matrices.push_back(code_matrix({find_gptq(3, true), 32, 544, 32, Indices::act_order}, random));
  const auto workspace = std::make_unique<WeightReader::Workspace>();
  for (const Matrix& matrix : matrices) {
    const Weight& weight = matrix.weight();
    for (const std::unique_ptr<Device>& device : one_thread) {
      Tiles tiles(matrix, *device, kOneTile, random.one_of({0, 100}));
      const HeldCompanions companions(matrix.model, weight, tiles);
      const HeldTile held(tiles, kMatrix, 0);
      const WeightReader reader(device->kernels(), weight, companions.get());
      for (const size_t index : {0, 1}) {
        const Range outputs{3, 17};
        const Range inputs = piece(index, WeightReader::kMostInputs, weight.inputs);
        std::vector<float> out(outputs.count * inputs.count);
        reader.read(TileView(weight, held.tile()), outputs, inputs, *workspace, out.data());
        std::vector<Expected> expected(out.size());
        for (size_t i = 0; i < out.size(); ++i)
          expected[i] = {matrix.values[(outputs.first + i / inputs.count) * weight.inputs + inputs.first +
                                       i % inputs.count],
                         1e-7};
        EXPECT_TRUE(is_close({out.data(), outputs.count, inputs.count, inputs.count}, expected))
            << device->kernels().name << ": " << matrix.label();
      }
    }
  }
}

TEST_F(Products, LeaveATablesRowsReadable) {
  std::vector<Matrix> tables;
  for (const Encoding* encoding : {&kF32, &kF16, &kBf16})
    tables.push_back(float_matrix(*encoding, 70, 33, false, 2, random));
  for (const Encoding* encoding : ggml_blocks())
    tables.push_back(block_matrix(*encoding, 70, 512 + encoding->block_inputs(), random));
  for (const Matrix& table : tables) {
    std::vector<Expected> expected(table.values.size());
    for (size_t i = 0; i < expected.size(); ++i) expected[i].value = table.values[i];
    for (const std::unique_ptr<Device>& device : one_thread) {
      Tiles tiles(table, *device, 16, 60);
      const TestRows rows(70, table.weight().inputs);
      for (uint32_t line = 0; line < 70; ++line)
        TileView(table.weight(), tiles.line(kMatrix, line)).read_row(rows[line]);
      EXPECT_TRUE(is_close(rows, expected)) << device->kernels().name << ": " << table.label();
    }
  }
}

}  // namespace
}  // namespace snug::cpu
