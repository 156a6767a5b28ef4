// Reads a lossless WebP as far as the end of its entropy image. RFC 9649, section 3, has the format.

#include <algorithm>
#include <array>
#include <vector>

#include "base/arithmetic.h"
#include "image/formats/formats.h"

namespace snug::webp {
namespace {

constexpr uint32_t kLiterals = 256;
constexpr uint32_t kLengthSymbols = 24;
constexpr uint32_t kDistanceSymbols = 40;
constexpr uint32_t kLongestCode = 15;

class Bits {
 public:
  Bits(const ImageFile& file, uint64_t offset_bytes) : file_(file), stream_(file.stream(offset_bytes)) {}

  uint32_t read(uint32_t count) {
    for (; held_count_ < count; held_count_ += 8) {
      const std::string_view byte = stream_->next(1);
      expect(!byte.empty());
      held_ |= uint64_t{static_cast<uint8_t>(byte[0])} << held_count_;
    }
    const auto value = static_cast<uint32_t>(held_ & ((1U << count) - 1));
    held_ >>= count;
    held_count_ -= count;
    return value;
  }

  void expect(bool is_valid) const {
    if (!is_valid) file_.refuse_as_damaged("its WebP data is not valid");
  }

 private:
  const ImageFile& file_;
  std::unique_ptr<ByteStream> stream_;
  uint64_t held_ = 0;
  uint32_t held_count_ = 0;
};

// A canonical one, from each symbol's length.
class PrefixCode {
 public:
  explicit PrefixCode(const std::vector<uint8_t>& lengths) {
    for (uint32_t length = 1; length <= kLongestCode; ++length) {
      for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
        if (lengths[symbol] != length) continue;
        symbols_.push_back(static_cast<uint16_t>(symbol));
        ++counts_[length];
      }
    }
  }

  uint32_t read(Bits& bits) const {
    if (symbols_.size() == 1) return symbols_[0];
    uint32_t passed = 0;  // Symbols with shorter codes.
    uint32_t place = 0;   // Among the codes of this length.
    for (uint32_t length = 1;; ++length) {
      bits.expect(length <= kLongestCode);
      place = 2 * place + bits.read(1);
      if (place < counts_[length]) return symbols_[passed + place];
      place -= counts_[length];
      passed += counts_[length];
    }
  }

 private:
  std::vector<uint16_t> symbols_;
  std::array<uint32_t, kLongestCode + 1> counts_{};
};

PrefixCode read_code(Bits& bits, uint32_t symbols) {
  std::vector<uint8_t> lengths(std::max(symbols, kLiterals));
  if (bits.read(1) == 1) {
    const bool has_two = bits.read(1) == 1;
    lengths[bits.read(bits.read(1) == 1 ? 8 : 1)] = 1;
    if (has_two) lengths[bits.read(8)] = 1;
    lengths.resize(symbols);
    return PrefixCode(lengths);
  }
  constexpr std::array<uint8_t, 19> kOrder = {17, 18, 0, 1,  2,  3,  4,  5,  16, 6,
                                              7,  8,  9, 10, 11, 12, 13, 14, 15};
  std::vector<uint8_t> inner_lengths(kOrder.size());
  for (uint32_t index = 0, count = 4 + bits.read(4); index < count; ++index)
    inner_lengths[kOrder[index]] = static_cast<uint8_t>(bits.read(3));
  const PrefixCode inner(inner_lengths);
  uint32_t left = bits.read(1) == 1 ? 2 + bits.read(2 + 2 * bits.read(3)) : symbols;
  lengths.clear();
  for (uint8_t last = 8; lengths.size() < symbols && left > 0; --left) {
    const auto code = static_cast<uint8_t>(inner.read(bits));
    if (code <= kLongestCode) {
      lengths.push_back(code);
      if (code != 0) last = code;
    } else {
      const uint32_t repeats = code == 16   ? 3 + bits.read(2)
                               : code == 17 ? 3 + bits.read(3)
                                            : 11 + bits.read(7);
      lengths.insert(lengths.end(), repeats, code == 16 ? last : 0);
    }
  }
  bits.expect(lengths.size() <= symbols);
  return PrefixCode(lengths);
}

// A copy's length or distance.
uint32_t read_amount(Bits& bits, uint32_t symbol) {
  if (symbol < 4) return symbol + 1;
  const uint32_t extra_bits = (symbol - 2) / 2;
  return ((2 + symbol % 2) << extra_bits) + bits.read(extra_bits) + 1;
}

uint32_t read_cache_size(Bits& bits) {
  if (bits.read(1) == 0) return 0;
  const uint32_t cache_bits = bits.read(4);
  bits.expect(cache_bits >= 1 && cache_bits <= 11);
  return 1U << cache_bits;
}

// Passes over an image, and returns the highest number that a pixel's red and green make. A copy or the cache
// only repeats an earlier pixel, so none is kept.
uint32_t pass_image(Bits& bits, uint64_t pixels) {
  const PrefixCode green = read_code(bits, kLiterals + kLengthSymbols + read_cache_size(bits));
  const PrefixCode red = read_code(bits, kLiterals);
  const PrefixCode blue = read_code(bits, kLiterals);
  const PrefixCode alpha = read_code(bits, kLiterals);
  const PrefixCode distance = read_code(bits, kDistanceSymbols);
  uint32_t highest = 0;
  for (uint64_t done = 0; done < pixels; ++done) {
    const uint32_t symbol = green.read(bits);
    if (symbol < kLiterals) {
      highest = std::max(highest, red.read(bits) << 8 | symbol);
      blue.read(bits);
      alpha.read(bits);
    } else if (symbol < kLiterals + kLengthSymbols) {
      done += read_amount(bits, symbol - kLiterals) - 1;
      read_amount(bits, distance.read(bits));
    }
  }
  return highest;
}

}  // namespace

uint32_t count_code_groups(const ImageFile& file, uint64_t offset_bytes) {
  enum Transform : uint8_t { predictor, colour, subtract_green, palette };
  Bits bits(file, offset_bytes + 1);
  uint64_t width = bits.read(14) + 1;
  const uint64_t height = bits.read(14) + 1;
  bits.read(4);
  const auto pass_blocks = [&] {
    const uint32_t side = 4U << bits.read(3);
    return pass_image(bits, ceil_div(width, side) * ceil_div(height, side));
  };
  for (std::array<bool, 4> seen{}; bits.read(1) == 1;) {
    const uint32_t transform = bits.read(2);
    bits.expect(!std::exchange(seen[transform], true));
    if (transform == predictor || transform == colour) pass_blocks();
    if (transform != palette) continue;
    const uint32_t colours = bits.read(8) + 1;
    pass_image(bits, colours);
    width = ceil_div(width, colours <= 2 ? 8 : colours <= 4 ? 4 : colours <= 16 ? 2 : 1);
  }
  read_cache_size(bits);
  return bits.read(1) == 1 ? pass_blocks() + 1 : 1;
}

}  // namespace snug::webp
