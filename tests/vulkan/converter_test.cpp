#include "backend/vulkan/converter.h"

#include <cmath>
#include <cstring>

#include "engine/tiny_model.h"
#include "support/support.h"

namespace snug::gpu {
namespace {

using ggml_costs::Form;

float decode(const Encoding& encoding, const std::byte* stored, size_t index) {
  float value = 0;
  encoding.decode(stored + encoding.bytes_for(index), 1, &value);
  return value;
}

// As ggml's formats are documented.
float ggml_weight(Form form, const std::byte* row, size_t column) {
  if (!ggml_costs::is_blocks(form)) return decode(*form, row, column);
  const std::byte* const block = row + ggml_costs::row_bytes(form, column / 32 * 32);
  const float scale = decode(kF16, block, 0);
  if (form == &kQ80) return scale * static_cast<float>(static_cast<int8_t>(block[2 + column % 32]));
  const auto pair = static_cast<uint8_t>(block[(form == &kQ41 ? 4 : 2) + column % 16]);
  const auto code = static_cast<float>(column % 32 < 16 ? pair & 15 : pair >> 4);
  return form == &kQ41 ? scale * code + decode(kF16, block, 1) : scale * (code - 8);
}

class Conversion : public testing::Test {
 protected:
  static std::byte* stored(TinyModel& tiny, WeightId id) {
    const Weight& weight = tiny.description.weights[id];
    return &tiny.files[weight.file][weight.offset_bytes];
  }

  static float true_weight(TinyModel& tiny, WeightId id, const cpu::Companions& companions, size_t output,
                           size_t input) {
    const Weight& weight = tiny.description.weights[id];
    const Encoding& encoding = *weight.encoding;
    if (!weight.groups) {
      return decode(encoding, stored(tiny, id),
                    weight.input_major ? input * weight.outputs + output : output * weight.inputs + input);
    }
    const size_t group =
        companions.indices != nullptr ? companions.group_of(input) : input / weight.groups->size;
    const uint32_t code =
        encoding.codes->code(stored(tiny, id), encoding.bits, weight.outputs, output, input);
    const uint32_t zero = encoding.codes->zero(companions.zeros + encoding.bytes_for(group * weight.outputs),
                                               encoding.bits, output);
    return decode(*companions.scale_encoding, companions.scales, group * weight.outputs + output) *
           (static_cast<float>(code) - static_cast<float>(zero));
  }

  // Converts every matrix, from tiles of which about half are resident. Returns the last one's form.
  Form check(TinyModel& tiny, ggml_costs::Trust trust) {
    const ModelDescription& model = tiny.description;
    const ModelPlan plan = tiny.plan(60);
    Arena arena(plan.arena_bytes());
    WeightStore store(model, plan, tiny.open(), arena);
    Reporter silent;
    store.load(device, silent);
    Form form = &kF32;
    for (WeightId id = 0; id < model.weights.size(); ++id) {
      const Weight& weight = model.weights[id];
      if (weight.role != WeightRole::matrix) continue;
      form = ggml_costs::form_of(weight, trust);
      const cpu::HeldCompanions companions(model, weight, store);
      const std::vector<int32_t> order = sort_inputs(weight, form, companions.get());
      const Converter converter(device, weight, form, companions.get(), order);
      const size_t row_bytes = ggml_costs::row_bytes(form, weight.inputs);
      std::vector<std::byte> rows(weight.outputs * row_bytes, std::byte{0xff});
      for (uint32_t line = 0; line < weight.line_count();) {
        const HeldTile held(store, id, line);
        line += held.tile().lines;
        const cpu::Range outputs = cpu::TileView(weight, held.tile()).outputs();
        for (size_t first = outputs.first; first < outputs.first + outputs.count; first += 32) {
          converter.convert(held.tile(), {first, std::min<size_t>(32, outputs.first + outputs.count - first)},
                            {0, weight.inputs}, &rows[first * row_bytes]);
        }
      }
      // Only what is rounded to f16 may differ.
      const bool is_exact = !weight.groups || form == &kQ40 || form == &kQ80;
      const float tolerance = is_exact ? 0 : 0.05F * static_cast<float>(1U << weight.encoding->bits) / 2048;
      size_t wrong = 0;
      for (size_t output = 0; output < weight.outputs; ++output) {
        for (size_t column = 0; column < weight.inputs; ++column) {
          const float expected =
              true_weight(tiny, id, companions.get(), output, order.empty() ? column : order[column]);
          wrong +=
              std::abs(ggml_weight(form, &rows[output * row_bytes], column) - expected) <= tolerance ? 0 : 1;
        }
      }
      EXPECT_EQ(wrong, 0U) << weight.name;
    }
    return form;
  }

  static std::string gptq(uint32_t bits, uint32_t group_size, bool reorders) {
    return fmt::format(
        R"("model_type": "gpt_neox", "dtype": "float16", "hidden_size": 32, "intermediate_size": 2176,
        "vocab_size": 50, "num_hidden_layers": 1, "num_attention_heads": 2, "quantization_config":
        {{"quant_method": "gptq", "format": "gptq_v2", "bits": {}, "group_size": {}, "desc_act": {}}})",
        bits, group_size, reorders);
  }

  static void centre_zeros(TinyModel& tiny) {
    for (const Weight& weight : tiny.description.weights) {
      if (!weight.groups) continue;
      const uint32_t bits = weight.encoding->bits;
      std::byte* const zeros = stored(tiny, *weight.groups->zeros);
      const uint64_t bytes = tiny.description.weights[*weight.groups->zeros].stored_bytes();
      std::memset(zeros, 0, bytes);
      for (size_t bit = bits - 1; bit < 8 * bytes; bit += bits) zeros[bit / 8] |= std::byte{1} << bit % 8;
    }
  }

  cpu::Device device{*cpu::usable_kernels().back(), 3};
};

TEST_F(Conversion, KeepsEveryWeight) {
  for (const std::string_view shape : kTinyShapes) {
    TinyModel tiny(shape);
    check(tiny, ggml_costs::Trust::even_groups);
    check(tiny, ggml_costs::Trust::nothing);
  }
}

TEST_F(Conversion, MakesTheNarrowestBlocksThatHoldTheCodes) {
  for (const uint32_t bits : {3, 4, 8}) {
    for (const bool reorders : {false, true}) {
      TinyModel tiny(gptq(bits, 64, reorders));
      EXPECT_EQ(check(tiny, ggml_costs::Trust::even_groups), bits == 8 ? &kF16 : &kQ41);
      EXPECT_THROW(check(tiny, ggml_costs::Trust::symmetry), WiderThanPlanned);
      centre_zeros(tiny);
      EXPECT_EQ(check(tiny, ggml_costs::Trust::symmetry), bits == 8 ? &kQ80 : &kQ40);
    }
  }
}

TEST_F(Conversion, WidensGroupsThatCutBlocks) {
  TinyModel ragged(gptq(4, 13, true));
  EXPECT_EQ(check(ragged, ggml_costs::Trust::even_groups), &kF16);

  TinyModel uneven(gptq(4, 64, true));
  std::byte& index =
      *stored(uneven, *uneven.description.weights.at(uneven.description.weights.size() - 4).groups->indices);
  index ^= std::byte{1};
  EXPECT_THROW(check(uneven, ggml_costs::Trust::even_groups), WiderThanPlanned);
  EXPECT_EQ(check(uneven, ggml_costs::Trust::nothing), &kF16);
}

}  // namespace
}  // namespace snug::gpu
