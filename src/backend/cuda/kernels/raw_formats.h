#pragma once

#include <type_traits>

#include "encoding/block_formats.h"

namespace snug::cuda {

// These keep their size only as the blocks that they are, so products decode them through their own text.
using RawFormats = blocks::List<blocks::Q2K, blocks::Iq1S, blocks::Iq1M, blocks::Iq2Xxs, blocks::Iq2Xs,
                                blocks::Iq2S, blocks::Iq3Xxs, blocks::Iq3S>;
inline constexpr uint32_t kRawBlockInputs = 256;

// The length of the list if it is not there.
template <typename Wanted, typename... Formats>
constexpr uint32_t place_in(blocks::List<Formats...> /*list*/) {
  uint32_t place = 0;
  static_cast<void>(((std::is_same_v<Wanted, Formats> || (++place, false)) || ...));
  return place;
}

// As in block_encodings().
template <typename Wanted>
inline constexpr uint32_t kFormatNumber = place_in<Wanted>(blocks::All{});
template <typename Wanted>
inline constexpr bool kIsRaw = place_in<Wanted>(RawFormats{}) < place_in<void>(RawFormats{});

}  // namespace snug::cuda
