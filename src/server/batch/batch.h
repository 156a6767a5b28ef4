#pragma once

#include <functional>
#include <string>

#include "base/reporter.h"
#include "engine/scheduling/counts.h"
#include "server/settings.h"

namespace snug::server::batch {

inline constexpr uint32_t kUsualAnswerTokens = 4096;

struct Order {
  Settings settings;  // With a concurrency of 0, the plan chooses one.
  std::string input;  // "-" is standard input.
  std::string output;
  uint32_t usual_new_tokens = kUsualAnswerTokens;  // The longest answer to a request that sets no limit.
};

struct Summary {
  // Of the whole output.
  uint64_t lines = 0;
  uint64_t completed = 0;
  uint64_t failed = 0;
  uint64_t resumed = 0;  // Of those, an earlier run's.
  // The rest are of this run, and stay empty if it had nothing to do.
  std::string first_error;
  uint64_t left = 0;  // With no result, for want of memory.
  std::string first_left;
  SchedulerCounts counts;
  uint32_t concurrency = 0;
  uint32_t context_tokens = 0;
  uint32_t pass_rows = 0;
  uint64_t budget_bytes = 0;
  uint64_t planned_bytes = 0;
  uint64_t streamed_bytes_per_pass = 0;
  double load_seconds = 0;
  double run_seconds = 0;
};

// Gives each line of the input a line in the output, unless an earlier run has, or it needs more memory.
// `on_progress` is told how many are dealt with, of how many, on the caller's thread.
Summary run(const Order& order, Reporter& reporter,
            const std::function<void(uint64_t, uint64_t)>& on_progress);

}  // namespace snug::server::batch
