#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/arena.h"
#include "base/thread.h"
#include "base/uncached_file.h"
#include "graph/description.h"
#include "plan/plan.h"

namespace snug {

using WeightFiles = std::vector<std::unique_ptr<const BlockSource>>;

// Equal slots that tiles pass through, filled ahead of need by reader threads.
// Borrows all its arguments. One thread calls it, and may ask for tiles in any order: a tile that was not
// next in line displaces those that were, and they are read again later. Allocates only to throw.
class TileRing {
 public:
  // Which of a weight's tiles prefetch() reads: the resident ones while loading, the others afterwards.
  enum class Wanted { resident, streamed };

  TileRing(const ModelDescription& model, const ModelPlan& plan, const WeightFiles& files, Arena& arena);
  ~TileRing();

  // Forgets all that was queued or read, and goes on by `placements`. No tile may be held.
  void restart(Wanted wanted, std::span<const Placement> placements);
  // Does nothing if the weight is already on its way.
  void prefetch(WeightId weight);
  // Takes that back, and frees what was read of it. None of its tiles may be held.
  void cancel(WeightId weight);
  // Waits for the tile's bytes, which stay valid until release(). At least one slot must be left unheld.
  // Throws only if a read fails that began during this call.
  const std::byte* acquire(WeightId weight, uint32_t tile);
  void release(WeightId weight, uint32_t tile);

 private:
  struct Slot {
    enum class State { free, reading, ready, held };
    std::span<std::byte> buffer;
    State state = State::free;
    WeightId weight = 0;
    uint32_t tile = 0;
    uint64_t order = 0;
    const std::byte* data = nullptr;
    std::exception_ptr failure;
    bool is_cancelled = false;  // While it was being read.
  };

  // A weight's place in the queue, which is a circular list: a mixture of experts has 100,000 weights.
  struct Request {
    bool is_queued = false;
    uint32_t next_tile = 0;
    WeightId earlier = 0;
    WeightId later = 0;
  };

  // All of these need the lock.
  Slot& wait_for(WeightId weight, uint32_t tile, std::unique_lock<std::mutex>& lock);
  Slot* find(WeightId weight, uint32_t tile);
  Slot* find_free();
  void enqueue(WeightId weight, uint32_t tile, WeightId after);
  void dequeue(WeightId weight);
  void put_first(WeightId weight, uint32_t tile);
  void displace_ready_tiles();
  Slot* start_next_read();

  void read_until_stopped();
  void stop();

  const ModelDescription& model_;
  const WeightFiles& files_;

  std::mutex mutex_;
  std::condition_variable reader_has_work_;
  std::condition_variable read_finished_;
  std::vector<Slot> slots_;
  std::vector<Request>
      queue_;  // By weight, and then `ends_`, which comes before the first and after the last.
  WeightId ends_;
  std::span<const Placement> placements_;
  Wanted wanted_ = Wanted::resident;
  uint64_t reads_started_ = 0;
  bool stopping_ = false;
  std::vector<std::unique_ptr<Thread>> readers_;
};

}  // namespace snug
