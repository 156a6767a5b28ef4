#include "backend/cpu/sharing.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "backend/cpu/amx_multiplier.h"

namespace snug::cpu {
namespace {

constexpr ShareRules kRules[] = {{4}, {8}, AmxMultiplier::kRules};

// The part of the threads' time that goes into products, if every share takes as long as a whole one.
double busy_part(Sharing size, size_t strips, size_t tokens, size_t threads) {
  const size_t rounds = ceil_div(ceil_div(strips, size.strips) * ceil_div(tokens, size.tokens), threads);
  return static_cast<double>(strips * tokens) /
         static_cast<double>(rounds * threads * size.strips * size.tokens);
}

TEST(Sharing, KeepsEveryThreadBusyOnLlama8B) {
  for (const ShareRules& rules : kRules) {
    for (const size_t outputs : {1024, 4096, 14336}) {
      for (const size_t tokens : {512, 2048}) {
        for (const size_t threads : {2, 4, 6, 8, 12, 16, 24, 32, 48, 64}) {
          const size_t strips = outputs / cpu_costs::kStripRows;
          const Sharing size = share_evenly(rules, strips, tokens, threads);
          SCOPED_TRACE(fmt::format("{} outputs, {} tokens, {} threads: {} of {} strips by {} tokens", outputs,
                                   tokens, threads, size.strips, rules.most_strips, size.tokens));
          EXPECT_GE(busy_part(size, strips, tokens, threads), 16 % threads == 0 ? 0.95 : 0.85);
          // More threads must not mean more reading of the inputs.
          if (threads <= 16 && outputs >= 4096) {
            EXPECT_GE(4 * size.strips, 3 * rules.most_strips);
          }
        }
      }
    }
  }
}

TEST(Sharing, KeepsWithinWhatTheMultiplierCanTake) {
  for (const ShareRules& rules : {ShareRules{1}, ShareRules{3}, kRules[1], kRules[2]}) {
    for (const size_t strips : {1, 3, 17, 8016}) {
      for (const size_t tokens : {7, 33, 256, 257, 1000, 8192}) {
        for (const size_t threads : {1, 3, 200}) {
          const Sharing size = share_evenly(rules, strips, tokens, threads);
          EXPECT_TRUE(size.strips >= 1 && size.strips <= rules.most_strips) << size.strips;
          EXPECT_TRUE(size.tokens >= 1 && size.tokens <= rules.most_tokens) << size.tokens;
        }
      }
    }
  }
}

}  // namespace
}  // namespace snug::cpu
