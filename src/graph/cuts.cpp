#include "graph/cuts.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"

namespace snug {
namespace {

constexpr uint32_t kTileColumns = 16;

// Every member gets an item, if there are enough.
ValueCut cut_items(uint32_t items, std::span<const uint32_t> shares) {
  const uint64_t total = std::accumulate(shares.begin(), shares.end(), uint64_t{0});
  const auto members = static_cast<uint32_t>(shares.size());
  ValueCut cut{.width = items};
  uint64_t sum = 0;
  uint32_t first = 0;
  for (uint32_t member = 0; member < members; ++member) {
    sum += shares[member];
    auto end = static_cast<uint32_t>((items * sum + total / 2) / total);
    if (items >= members) end = std::clamp(end, first + 1, items - (members - 1 - member));
    const ColumnRun sent{first, end - first};
    cut.pieces.push_back({sent.count > 0 ? sent : ColumnRun{std::min(first, items - 1), 1}, sent});
    first = end;
  }
  return cut;
}

// The last item may be short.
ValueCut in_columns(ValueCut cut, uint32_t item_columns, uint32_t width) {
  for (ValueCut::Piece& piece : cut.pieces) {
    for (ColumnRun* const columns : {&piece.held, &piece.sent}) {
      const uint32_t first = std::min(columns->first * item_columns, width);
      *columns = {first, std::min(columns->end() * item_columns, width) - first};
    }
  }
  cut.width = width;
  return cut;
}

}  // namespace

ValueCut cut_evenly(uint32_t width, std::span<const uint32_t> shares) {
  return in_columns(cut_items(static_cast<uint32_t>(ceil_div(width, kTileColumns)), shares), kTileColumns,
                    width);
}

bool can_cut_evenly(uint32_t width) { return width > kTileColumns; }

HeadCuts cut_heads(uint32_t cache_heads, uint32_t group, std::span<const uint32_t> shares) {
  if (cache_heads >= shares.size()) {
    const ValueCut cache = cut_items(cache_heads, shares);
    return {cache, widened(cache, group)};
  }
  HeadCuts cuts{{.width = cache_heads}, {.width = cache_heads * group}};
  for (uint32_t head = 0; head < cache_heads; ++head) {
    const size_t first = head * shares.size() / cache_heads;
    const size_t end = (head + 1) * shares.size() / cache_heads;
    uint32_t unsent = 1;
    for (ValueCut::Piece piece : cut_items(group, shares.subspan(first, end - first)).pieces) {
      cuts.cache.pieces.push_back({{head, 1}, {head, std::exchange(unsent, 0)}});
      piece.held.first += head * group;
      piece.sent.first += head * group;
      cuts.queries.pieces.push_back(piece);
    }
  }
  return cuts;
}

ValueCut widened(ValueCut cut, uint32_t factor) {
  const uint32_t width = cut.width * factor;
  return in_columns(std::move(cut), factor, width);
}

}  // namespace snug
