#pragma once

#include <cstddef>
#include <cstdint>

namespace snug {

struct SchedulerCounts {
  size_t running = 0;
  size_t waiting = 0;
  size_t held_pages = 0;  // Of the fullest pool.
  size_t pages = 0;
  uint64_t passes = 0;
  uint64_t passes_ahead = 0;  // Started before the results of the one before were taken.
  uint64_t pauses = 0;
  uint64_t prompt_tokens = 0;  // Computed, again after a pause too.
  uint64_t cached_tokens = 0;
  uint64_t new_tokens = 0;
  uint64_t guessed_tokens = 0;
  uint64_t accepted_tokens = 0;
  uint64_t swapped_in_bytes = 0;
  uint64_t swapped_out_bytes = 0;
};

}  // namespace snug
