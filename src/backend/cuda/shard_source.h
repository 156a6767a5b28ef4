#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>

#include "graph/pass.h"
#include "graph/shard.h"

namespace snug::cuda {

// Lets a team's members load at once, each on its own thread, from one reading of the checkpoint. A tile is
// read only when all are waiting, and then for whoever is furthest behind, so they keep step. Borrows the
// source.
class SharedReading {
 public:
  SharedReading(WeightSource& source, size_t members) : source_(source), readers_(members) {}

 private:
  friend class ShardSource;

  struct Read {
    WeightId weight;
    Tile tile;
    size_t holders = 0;
  };

  struct Reader {
    bool has_left = false;
    bool is_waiting = false;
    uint64_t weights_begun = 0;
    WeightId weight = UINT32_MAX;  // These two are what it last asked for.
    uint32_t line = 0;
    Tile tile;
  };

  void leave(size_t member);
  void prefetch(WeightId weight);
  Tile acquire(size_t member, WeightId weight, uint32_t line);
  void release(WeightId weight, const Tile& tile);
  // With the lock.
  void read_if_all_wait();

  WeightSource& source_;
  std::mutex mutex_;
  std::condition_variable has_read_;
  std::vector<Reader> readers_;
  std::list<Read> held_;
  std::exception_ptr failure_;
};

// One member's weights, while it loads. Borrows its arguments.
class ShardSource final : public WeightSource {
 public:
  ShardSource(SharedReading& reading, const ModelDescription& shard) : reading_(reading), model_(shard) {}
  // The others then go on without it.
  ~ShardSource() override { reading_.leave(model_.shard->member); }
  ShardSource(const ShardSource&) = delete;
  ShardSource& operator=(const ShardSource&) = delete;

  // A part of a vector is valid until another is asked for.
  [[nodiscard]] const float* vector(WeightId weight) const override;
  void prefetch(WeightId weight) override { reading_.prefetch(weight); }
  Tile acquire(WeightId weight, uint32_t first_line) override {
    return reading_.acquire(model_.shard->member, weight, first_line);
  }
  void release(WeightId weight, const Tile& tile) override { reading_.release(weight, tile); }

  // Only passes call these.
  Tile line(WeightId weight, uint32_t line) override;
  void expect_experts(uint32_t mixture, std::span<const uint32_t> row_counts) override;
  void begin_expert(uint32_t mixture, uint32_t expert) override;

 private:
  SharedReading& reading_;
  const ModelDescription& model_;
  mutable std::optional<WeightId> last_part_;
  mutable std::vector<float> numbers_;
};

}  // namespace snug::cuda
