#include "engine/state/page_pool.h"

#include <algorithm>

#include "base/error.h"

namespace snug {

// A lone sequence gets its pages in the order of memory.
PagePool::PagePool(uint32_t page_count, Sort sort, uint32_t window, uint32_t spacing, uint32_t swap_pages)
    : pages_(page_count + swap_pages, {.holders = 1}),
      buckets_(pages_.size() + 1, kNone),
      sort_(sort),
      window_(window),
      spacing_(spacing),
      swap_pages_(swap_pages) {
  for (uint32_t page = page_count + swap_pages; page > 0; --page) give_back(page - 1);
}

void PagePool::hold(uint32_t page) {
  Page& entry = pages_[page];
  if (entry.holders++ > 0) return;
  (entry.earlier == kNone ? first_free_ : pages_[entry.earlier].later) = entry.later;
  (entry.later == kNone ? last_free_ : pages_[entry.later].earlier) = entry.earlier;
  --free_count_;
}

uint32_t PagePool::take() {
  SNUG_CHECK(free_count() > 0);
  const uint32_t page = first_free_;
  hold(page);
  Page& entry = pages_[page];
  if (entry.prefix != kUnpublished) link_to(entry.before, entry.tokens) = entry.next_in_bucket;
  entry.prefix = kUnpublished;
  return page;
}

void PagePool::give_back(uint32_t page) {
  Page& entry = pages_[page];
  if (--entry.holders > 0) return;
  const bool goes_last = entry.prefix != kUnpublished;
  entry.earlier = goes_last ? last_free_ : kNone;
  entry.later = goes_last ? kNone : first_free_;
  (entry.earlier == kNone ? first_free_ : pages_[entry.earlier].later) = page;
  (entry.later == kNone ? last_free_ : pages_[entry.later].earlier) = page;
  ++free_count_;
}

uint32_t& PagePool::link_to(PrefixId before, Tokens tokens) {
  uint64_t hash = before;
  for (const TokenId token : tokens) hash = (hash ^ hash >> 29 ^ token) * 0x9e3779b97f4a7c15;
  uint32_t* link = &buckets_[(hash >> 32) % buckets_.size()];
  while (*link != kNone &&
         (pages_[*link].before != before || !std::ranges::equal(pages_[*link].tokens, tokens)))
    link = &pages_[*link].next_in_bucket;
  return *link;
}

PagePool::PrefixId PagePool::publish(uint32_t page, PrefixId before, Tokens tokens) {
  uint32_t& link = link_to(before, tokens);
  if (link != kNone) return pages_[link].prefix;
  link = page;
  Page& entry = pages_[page];
  entry.next_in_bucket = kNone;
  entry.before = before;
  std::ranges::copy(tokens, entry.tokens.begin());
  return entry.prefix = ++last_prefix_;
}

std::optional<PagePool::PrefixId> PagePool::find(PrefixId before, Tokens tokens) {
  const uint32_t page = link_to(before, tokens);
  if (page == kNone) return std::nullopt;
  return pages_[page].prefix;
}

uint32_t PagePool::share(PrefixId before, Tokens tokens) {
  const uint32_t page = link_to(before, tokens);
  SNUG_CHECK(page != kNone);
  hold(page);
  return page;
}

}  // namespace snug
