// Which pages lie where, with numbers standing for what the frames hold.

#include "backend/cuda/frame_table.h"

#include <gtest/gtest.h>

#include <set>

#include "engine/allocations.h"
#include "support/random.h"

namespace snug::cuda {
namespace {

using Use = FrameTable::Use;
using Uses = std::vector<std::pair<uint32_t, Use>>;

Uses pages_from(uint32_t first, uint32_t end, Use use) {
  Uses uses;
  for (uint32_t page = first; page < end; ++page) uses.emplace_back(page, use);
  return uses;
}

struct Memories {
  explicit Memories(const KindFrames& counts)
      : table(counts), vram(counts.in_vram), ram(counts.in_ram), expected(counts.pages) {}

  void carry_out(std::span<const Exchange> exchanges, uint32_t& out_count) {
    std::set<uint32_t> frames;
    for (const Exchange& exchange : exchanges) {
      ASSERT_TRUE(frames.insert(frame_at(kInVram, exchange.in_vram)).second);
      ASSERT_TRUE(frames.insert(frame_at(kInRam, exchange.in_ram)).second);
      const uint64_t leaving = vram.at(exchange.in_vram);
      if (exchange.copies_in != 0) vram[exchange.in_vram] = ram.at(exchange.in_ram);
      if (exchange.copies_out != 0) ram.at(exchange.in_ram) = leaving;
      copied_in += exchange.copies_in;
      out_count += exchange.copies_out;
    }
  }

  // Each page must hold what was last written to it.
  void pass(const Uses& uses) {
    std::span<const Exchange> exchanges;
    EXPECT_EQ(allocations_in([&] {
                table.begin_pass();
                for (const auto& [page, use] : uses) table.use(page, use);
                exchanges = table.place();
              }),
              0U);
    carry_out(exchanges, copied_out_before);
    EXPECT_EQ(allocations_in([&] { exchanges = table.evict(); }), 0U);
    carry_out(exchanges, copied_out_beside);
    for (const auto& [page, use] : uses) {
      const uint32_t frame = table.frame_of(page);
      const bool is_gathered = place_of(frame) == kGathered;
      ASSERT_TRUE(!is_gathered || use == Use::reads);
      uint64_t& held = (place_of(frame) == kInVram ? vram : ram)
                           .at(is_gathered ? table.gathered()[index_of(frame)] : index_of(frame));
      ASSERT_TRUE(use == Use::overwrites || expected[page] == 0 || held == expected[page]) << page;
      if (use >= Use::changes) held = expected[page] = ++writes;
    }
  }

  [[nodiscard]] uint32_t place_of_page(uint32_t page) const { return place_of(table.frame_of(page)); }

  FrameTable table;
  std::vector<uint64_t> vram, ram, expected;
  uint64_t writes = 0;
  uint32_t copied_in = 0;
  uint32_t copied_out_before = 0;
  uint32_t copied_out_beside = 0;
};

TEST(FrameTable, NoPageIsLostWhateverThePassesUse) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const uint32_t pages = random.from_to(2, 40);
    const uint32_t in_vram = random.from_to(1, pages - 1);
    Memories memories({.pages = pages,
                       .in_vram = in_vram,
                       .in_ram = pages - in_vram + random.below(std::min(in_vram, 4U)),
                       .gathered = random.below(6)});
    const uint32_t rarity = random.one_of({2U, 20U});
    for (int pass = 0; pass < 100 && !HasFailure(); ++pass) {
      Uses uses;
      for (uint32_t page = 0; page < pages; ++page) {
        if (random.below(rarity) == 0) uses.emplace_back(page, static_cast<Use>(random.below(4)));
      }
      memories.pass(uses);
    }
  }
}

TEST(FrameTable, ALongSequenceKeepsItsNewestPagesInVramAndMovesEachOlderOneOnce) {
  Memories memories({.pages = 20, .in_vram = 6, .in_ram = 14, .gathered = 10});
  for (uint32_t end = 2; end <= 20; end += 2) {
    Uses uses = pages_from(0, end - 2, Use::reads);
    for (const uint32_t page : {end - 2, end - 1}) uses.emplace_back(page, Use::overwrites);
    memories.pass(uses);
  }
  for (int pass = 0; pass < 20; ++pass) memories.pass(pages_from(0, 20, Use::reads));
  for (uint32_t page = 0; page < 20; ++page)
    EXPECT_EQ(memories.place_of_page(page), page < 10 ? kGathered : page < 14 ? kInRam : kInVram) << page;
  EXPECT_EQ(memories.copied_out_before, 14U);
  EXPECT_EQ(memories.copied_in, 0U);

  // The next sequence is short, and gets pages that lay in RAM.
  memories.pass(pages_from(0, 5, Use::overwrites));
  for (uint32_t page = 0; page < 5; ++page) EXPECT_EQ(memories.place_of_page(page), kInVram);
  EXPECT_EQ(memories.copied_in, 0U);
}

TEST(FrameTable, SequencesThatTakeTurnsDoNotDisplaceEachOtherUntilOneIsIdle) {
  Memories memories({.pages = 8, .in_vram = 4, .in_ram = 4, .gathered = 4});
  for (const uint32_t first : {0, 4}) memories.pass(pages_from(first, first + 4, Use::overwrites));
  for (uint32_t pass = 0; pass < 20; ++pass)
    memories.pass(pages_from(pass % 2 * 4, pass % 2 * 4 + 4, Use::reads));
  EXPECT_EQ(memories.copied_in, 0U);
  for (uint32_t pass = 0; pass < FrameTable::kIdlePasses; ++pass) memories.pass(pages_from(0, 4, Use::reads));
  EXPECT_EQ(memories.copied_in, 4U);
}

TEST(FrameTable, SteadyTrafficWritesPagesOutBesideThePassesAndNotBeforeThem) {
  Memories memories({.pages = 100, .in_vram = 40, .in_ram = 62});
  for (uint32_t pass = 0; pass < 200; ++pass)
    memories.pass(pages_from(2 * pass % 100, 2 * pass % 100 + 2, Use::overwrites));
  EXPECT_EQ(memories.copied_out_before + memories.copied_in, 0U);
  EXPECT_EQ(memories.copied_out_beside, 400U - 38);
}

}  // namespace
}  // namespace snug::cuda
