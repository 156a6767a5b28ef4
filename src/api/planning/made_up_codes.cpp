#include "api/planning/made_up_codes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/noise.h"

namespace snug {
namespace {

class Filler {
 public:
  explicit Filler(const ModelDescription& model) : model_(model) {
    for (const Weight& weight : model.weights)
      file_.resize(std::max<uint64_t>(file_.size(), weight.offset_bytes + weight.stored_bytes()));
    for (std::byte& byte : file_) byte = static_cast<std::byte>(next());
  }

  std::vector<std::byte> fill() && {
    for (const Weight& weight : model_.weights) {
      if (weight.role == WeightRole::companion) continue;
      const float limit =
          weight.role == WeightRole::vector ? 1 : 2 / std::sqrt(static_cast<float>(weight.inputs));
      if (weight.groups) {
        fill_groups(weight, limit);
      } else if (weight.stored_encoding().blocks != nullptr) {
        fill_blocks(weight, limit);
      } else {
        fill_floats(weight, limit);
      }
    }
    return std::move(file_);
  }

 private:
  uint64_t next() { return mix_bits(++count_); }

  void fill_floats(const Weight& weight, float limit) {
    const Encoding& encoding = weight.stored_encoding();
    for (uint64_t at = 0; at < weight.stored_bytes(); at += encoding.bytes_for(1)) {
      const float value = (static_cast<float>(next() >> 40) * 0x1p-23F - 1) * limit;
      const uint32_t bits = &encoding == &kF32   ? std::bit_cast<uint32_t>(value)
                            : &encoding == &kF16 ? round_to_f16(value)
                                                 : round_to_bf16(value);
      std::memcpy(&file_[weight.offset_bytes + at], &bits, encoding.bytes_for(1));
    }
  }

  // Each block is drawn again until its weights are of the right size.
  void fill_blocks(const Weight& weight, float limit) {
    const Encoding& encoding = *weight.encoding;
    std::vector<float> values(encoding.block_inputs());
    const auto are_within = [&](float bound) {
      return std::ranges::all_of(values, [&](float value) { return std::abs(value) <= bound; });
    };
    for (uint64_t at = 0; at < weight.stored_bytes(); at += encoding.blocks->bytes) {
      std::byte* const block = &file_[weight.offset_bytes + at];
      do {
        std::generate_n(block, encoding.blocks->bytes, [&] { return static_cast<std::byte>(next()); });
        encoding.decode(block, values.size(), values.data());
      } while (!are_within(2 * limit) || are_within(limit / 4));
    }
  }

  // Any bits will do for codes and zeros.
  void fill_groups(const Weight& weight, float limit) {
    const Groups& groups = *weight.groups;
    fill_floats(model_.weights[groups.scales], limit / static_cast<float>(1U << (weight.encoding->bits - 1)));
    if (!groups.indices) return;
    std::vector<uint32_t> indices(weight.inputs);
    for (uint32_t input = 0; input < weight.inputs; ++input) {
      indices[input] = input / groups.size;
      std::swap(indices[input], indices[next() % (input + 1)]);
    }
    std::memcpy(&file_[model_.weights[*groups.indices].offset_bytes], indices.data(),
                indices.size() * sizeof(uint32_t));
  }

  const ModelDescription& model_;
  std::vector<std::byte> file_;
  uint64_t count_ = 0;
};

}  // namespace

std::vector<std::byte> made_up_codes(const ModelDescription& model) { return Filler(model).fill(); }

}  // namespace snug
