#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/arena.h"
#include "base/byte_size.h"
#include "base/thread_pool.h"
#include "support/random.h"
#include "support/support.h"

namespace snug {
namespace {

TEST(ThreadDeathTest, AFailureEndsTheProgramWithItsMessage) {
  EXPECT_EXIT(Thread([] { throw std::runtime_error("no luck"); }), testing::ExitedWithCode(1),
              "snug: error: a thread failed: no luck");
}

TEST(ThreadPool, DoesEachItemOnceBeforeItReturns) {
  Random random(7);
  for (const size_t thread_count : {1, 2, 5}) {
    ThreadPool pool(thread_count);
    EXPECT_EQ(pool.thread_count(), thread_count);
    for (int job = 0; job < 2000; ++job) {
      // Plain integers, so that ThreadSanitizer checks the pool's own ordering.
      std::vector<int> visits(random.one_of({0, 1, 2, 3, 100}));
      std::vector<size_t> done_by_thread(thread_count);
      pool.for_each(visits.size(), [&](size_t item, size_t thread) {
        ++visits.at(item);
        ++done_by_thread.at(thread);
      });
      size_t done = 0;
      for (const size_t count : done_by_thread) done += count;
      ASSERT_EQ(done, visits.size());
      ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  }
}

// The worker is held at its first item until the caller has done all the others.
TEST(ThreadPool, GivesEachThreadAStretchInOrderAndThenTheEndOfAnother) {
  ThreadPool pool(2);
  std::vector<size_t> taken[2];
  std::atomic<size_t> begun = 0;
  pool.for_each(8, [&](size_t item, size_t thread) {
    taken[thread].push_back(item);
    for (++begun; begun < (thread == 0 ? 2U : 8U);) sched_yield();
  });
  EXPECT_EQ(taken[0], (std::vector<size_t>{0, 1, 2, 3, 7, 6, 5}));
  EXPECT_EQ(taken[1], std::vector<size_t>{4});
}

// No item ends until all have begun, so a worker that slept through the job would hang this.
TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  constexpr size_t kThreads = 4;
  ThreadPool pool(kThreads);
  for (useconds_t pause_us = 0; pause_us < 3000; pause_us += 100) {
    usleep(pause_us);
    std::atomic<uint32_t> threads_seen = 0;
    pool.for_each(kThreads, [&](size_t /*item*/, size_t thread) {
      for (threads_seen |= 1U << thread; threads_seen != (1U << kThreads) - 1;) sched_yield();
    });
    ASSERT_EQ(threads_seen, (1U << kThreads) - 1);
  }
}

TEST(Arena, HandsOutZeroedBlocksThatStartOnPages) {
  constexpr uint64_t kPage = Arena::kAlignmentBytes;
  Arena arena(4 * kPage);
  const std::span<std::byte> first = arena.take_bytes(1);
  EXPECT_TRUE(arena.take_bytes(0).empty());
  const std::span<uint32_t> second = arena.take<uint32_t>(kPage / 4 + 1);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.data()) % kPage, 0U);
  EXPECT_EQ(static_cast<void*>(second.data()), first.data() + kPage);
  EXPECT_EQ(std::ranges::max(second), 0U);
  EXPECT_EQ(arena.unused_bytes(), kPage);
  EXPECT_DEATH(arena.take_bytes(kPage + 1), "bug in snug");
}

// A huge page across the end would hold memory that no plan counted.
TEST(Arena, MakesResidentAllThatIsTakenAndNothingPastItsEnd) {
  constexpr uint64_t kBytes = 3 * kMiB;
  Arena arena(kBytes);
  std::byte* const start = arena.take_bytes(kBytes).data();
  const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> is_resident(kBytes / page_bytes + 1);
  ASSERT_EQ(mincore(start, kBytes + page_bytes, is_resident.data()), 0);
  EXPECT_EQ(std::ranges::find(is_resident, 0), is_resident.end() - 1);
}

TEST(Arena, FailsCleanlyWhenTheSystemRefuses) {
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"--ram"}, [] { const Arena arena(uint64_t{1} << 60); }));
}

TEST(Arithmetic, DoesNotWrapAround) {
  EXPECT_EQ(ceil_div(UINT64_MAX, 2), uint64_t{1} << 63);
  EXPECT_EQ(checked_multiply(UINT32_MAX, uint64_t{UINT32_MAX} + 2), UINT64_MAX);
  EXPECT_FALSE(checked_multiply(uint64_t{1} << 32, uint64_t{1} << 32));
}

}  // namespace
}  // namespace snug
