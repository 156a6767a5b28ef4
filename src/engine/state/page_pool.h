#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/pass.h"

namespace snug {

// The pages of one kind of state. A page that no sequence holds is free, yet if it was published it can be
// found again until it is taken for something else; those go last, and the least recently held first. Only
// the constructor allocates.
class PagePool {
 public:
  // Names a run of whole pages from a sequence's start. No name is used twice.
  using PrefixId = uint64_t;
  // The empty prefix. Sequences share pages only if they have the same salt, of which 62 bits count, and
  // their state is computed alike.
  static constexpr PrefixId root(uint64_t salt, bool is_long) {
    return 1ULL << 63 | salt << 1 | (is_long ? 1 : 0);
  }
  using Tokens = std::span<const TokenId, kPageTokens>;

  // What a sequence holds: pages for all its tokens, for its encoder's, for its last few, or one page.
  enum class Sort { whole, of_encoder, window, recurrent };

  // It has `swap_pages` more than can be taken at once, so that published ones last longer.
  PagePool(uint32_t page_count, Sort sort, uint32_t window = 0, uint32_t spacing = 1,
           uint32_t swap_pages = 0);

  [[nodiscard]] Sort sort() const { return sort_; }
  [[nodiscard]] uint32_t window() const { return window_; }
  // Where one key stands for the tokens of several pages, only the last of those is needed.
  [[nodiscard]] uint32_t spacing() const { return spacing_; }
  [[nodiscard]] bool needs_page(size_t index) const { return (index + 1) % spacing_ == 0; }
  // Both leave the swap pages out. Sharing can hold more than page_count(), and then none can be taken.
  [[nodiscard]] size_t page_count() const { return pages_.size() - swap_pages_; }
  [[nodiscard]] size_t free_count() const {
    return free_count_ > swap_pages_ ? free_count_ - swap_pages_ : 0;
  }
  [[nodiscard]] bool has_swap() const { return swap_pages_ > 0; }
  uint32_t take();
  // Each holder gives the page back.
  void hold(uint32_t page);
  void give_back(uint32_t page);

  // The page holds the state of these tokens after `before`, and will not be written again. Returns the name
  // of the longer prefix, which another page may have brought first.
  PrefixId publish(uint32_t page, PrefixId before, Tokens tokens);
  // That name, if there is such a page.
  std::optional<PrefixId> find(PrefixId before, Tokens tokens);
  // Holds such a page, which there must be.
  uint32_t share(PrefixId before, Tokens tokens);

  bool is_disposable = false;  // See StateKind.

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  static constexpr PrefixId kUnpublished = 0;

  struct Page {
    uint32_t holders = 0;
    uint32_t earlier = kNone;  // Its neighbours among the free.
    uint32_t later = kNone;
    uint32_t next_in_bucket = kNone;
    PrefixId prefix = kUnpublished;
    PrefixId before = kUnpublished;
    std::array<TokenId, kPageTokens> tokens{};
  };

  // The link that leads to the published page with this content, or the empty one at its bucket's end.
  uint32_t& link_to(PrefixId before, Tokens tokens);

  std::vector<Page> pages_;
  std::vector<uint32_t> buckets_;
  uint32_t first_free_ = kNone;
  uint32_t last_free_ = kNone;
  size_t free_count_ = 0;
  PrefixId last_prefix_ = kUnpublished;
  Sort sort_;
  uint32_t window_;
  uint32_t spacing_;
  uint32_t swap_pages_;
};

}  // namespace snug
