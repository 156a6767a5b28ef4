#include "backend/cuda/costs/coding.h"

#include <cstring>
#include <span>

#include "backend/cuda/kernels/raw_formats.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

using Kind = Coding::Kind;

template <typename... Formats>
bool is_in(blocks::List<Formats...> /*list*/, const Encoding& encoding) {
  return ((&encoding == &block_encodings()[kFormatNumber<Formats>]) || ...);
}
template <typename... Formats>
bool is(const Encoding& encoding) {
  return is_in(blocks::List<Formats...>{}, encoding);
}

std::optional<Kind> kind_of(const Encoding& encoding) {
  using namespace blocks;
  if (encoding.codes != nullptr || is<Q40, Q41, Q50, Q51, Q60, Q80, Q3K, Q4K, Q5K, Q6K, Int8>(encoding))
    return Kind::integers;
  if (is<Fp8>(encoding)) return Kind::fp8;
  if (is<Mxfp4, Mxfp4Split, Nvfp4>(encoding)) return Kind::e2m1;
  if (is<Iq4Nl, Iq4Xs, Nf4, Fp4>(encoding)) return Kind::table;
  return is_in(RawFormats{}, encoding) ? std::optional(Kind::blocks) : std::nullopt;
}

std::span<const uint32_t> codebook_of(const Encoding& encoding) {
  using namespace blocks;
  if (is<Iq1S, Iq1M>(encoding)) return kIq1Codebook.points;
  if (is<Iq2Xxs>(encoding)) return kIq2XxsCodebook.points;
  if (is<Iq2Xs>(encoding)) return kIq2XsCodebook.points;
  if (is<Iq2S>(encoding)) return kIq2SCodebook.points;
  if (is<Iq3Xxs>(encoding)) return kIq3XxsCodebook.points;
  if (is<Iq3S>(encoding)) return kIq3SCodebook.points;
  return {};
}

ScalePlane plane_of(uint32_t inputs, uint32_t group_inputs, uint32_t parts) {
  const auto groups = static_cast<uint32_t>(ceil_div(inputs, group_inputs));
  const bool is_cut = groups > 1 && group_inputs % 16 == 0;
  return {groups, parts, is_cut ? static_cast<uint32_t>(ceil_div(uint64_t{1} << 31, group_inputs / 16)) : 0};
}

// Where the scales are in the blocks.
void describe_blocks(const Weight& weight, Coding& coding) {
  const BlockLayout& layout = *weight.encoding->blocks;
  const uint32_t parts = layout.has_offsets ? 2 : 1;
  coding.has_offsets = parts - 1;
  // There the scale and the offset take a whole bit of each weight.
  if (layout.has_offsets && layout.inputs == 32) --coding.bits;
  coding.units = plane_of(weight.inputs, layout.inputs, parts);
  if (layout.run_inputs < layout.inputs) coding.factors = plane_of(weight.inputs, layout.run_inputs, parts);
}

}  // namespace

std::optional<CodedForm> coded_form_of(const Weight& weight) {
  const Encoding& encoding = *weight.encoding;
  const std::optional<Kind> kind = kind_of(encoding);
  if (!kind) return std::nullopt;
  const ScalePlane none{.groups = 1};
  CodedForm found{.coding = {.kind = *kind, .bits = encoding.bits, .units = none, .factors = none}};
  Coding& coding = found.coding;
  if (encoding.blocks != nullptr) {
    coding.zero = encoding.blocks->zero;
    coding.block_format = static_cast<uint32_t>(&encoding - block_encodings().data());
  }
  if (*kind == Kind::blocks) {
    coding.block_words = static_cast<uint32_t>(ceil_div(encoding.blocks->bytes, 4));
    return found;
  }
  const std::optional<Groups>& groups = weight.groups;
  if (groups) {
    coding.units = plane_of(weight.inputs, groups->size, 1);
    found.is_nested = groups->nested.has_value();
  } else {
    describe_blocks(weight, coding);
  }
  if (*kind == Kind::e2m1) {
    coding.factors = coding.units;
    coding.units = plane_of(weight.inputs, weight.inputs, 1);
  }
  if (encoding.codes != nullptr) {
    // A zero becomes an offset: so many scales, which fit a signed byte, from the middle code.
    coding.zero = 1U << (encoding.bits - 1);
    if (groups->zeros) {
      coding.zero = std::min(coding.zero, 127U);
      coding.factors = coding.units;
      coding.has_offsets = coding.first_factor_part = 1;
    }
  }
  const auto runs_fit = [&](uint32_t inputs) {
    return !groups || groups->count == 1 || groups->size % inputs == 0;
  };
  const bool is_regular = runs_fit(coding.has_offsets != 0 ? 32 : 16);
  found.has_lists = groups && groups->count > 1 && (groups->indices || !is_regular);
  if (found.has_lists && (*kind != Kind::integers || groups->count > kMostListed)) return std::nullopt;
  found.form = !is_regular                                   ? Form::general
               : *kind == Kind::e2m1 || *kind == Kind::table ? Form::levels
               : coding.bits == 4 && runs_fit(32)            ? Form::nibbles
                                                             : Form::bytes;
  return found;
}

uint64_t table_words(const Encoding& encoding) {
  const size_t points = codebook_of(encoding).size();
  return points > 0 || kind_of(encoding) == Kind::table ? kLevelWords + points : 0;
}

std::vector<uint32_t> tables_of(const Encoding& encoding) {
  using namespace blocks;
  if (table_words(encoding) == 0) return {};
  uint8_t bytes[sizeof(uint32_t) * kLevelWords] = {};
  if (kind_of(encoding) == Kind::table) {
    for (size_t i = 0; i < 16; ++i) {
      const uint16_t level =
          round_to_f16(is<Nf4>(encoding)   ? Nf4::kLevels[i]
                       : is<Fp4>(encoding) ? Fp4::kLevels[i]
                                           : static_cast<float>(Iq4Nl::kLevels[i]) - Iq4Nl::kLayout.zero);
      bytes[i] = level & 255;
      bytes[16 + i] = level >> 8;
    }
  } else {
    std::memcpy(bytes,
                is<Iq3Xxs>(encoding) ? Iq3Xxs::kLevels
                : is<Iq3S>(encoding) ? Iq3S::kLevels
                                     : kIq2Levels,
                16);
  }
  std::vector<uint32_t> words(kLevelWords);
  std::memcpy(words.data(), bytes, sizeof(bytes));
  const std::span<const uint32_t> points = codebook_of(encoding);
  words.insert(words.end(), points.begin(), points.end());
  return words;
}

}  // namespace snug::cuda
