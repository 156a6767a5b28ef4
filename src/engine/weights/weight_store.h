#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/cpu/device.h"
#include "backend/cpu/packer.h"
#include "base/reporter.h"
#include "engine/weights/expert_cache.h"
#include "engine/weights/tile_ring.h"
#include "graph/pass.h"

namespace snug {

// Keeps in RAM what the plan says fits, and streams the rest. Borrows all its arguments but the files.
class WeightStore final : public WeightSource {
 public:
  // A use is one pass's, whatever the number of rows.
  struct ExpertCounts {
    uint64_t uses = 0;
    uint64_t reads = 0;
    // Experts that were asked for before their router ran, and how many of them it chose.
    uint64_t early_reads = 0;
    uint64_t right_early_reads = 0;
  };

  // What came of weights that packed worse than the plan allowed for.
  struct Overrun {
    uint64_t reserve_bytes = 0;  // Taken from the plan's reserve.
    uint64_t dropped_bytes = 0;  // The checkpoint's own, which stream after all.
    uint64_t dropped_bytes_per_pass = 0;
  };

  // Reads the vectors.
  WeightStore(const ModelDescription& model, const ModelPlan& plan, WeightFiles files, Arena& arena);
  // Until load(), all of every weight can be had, as the file has it. Forgets what was prefetched.
  void begin_upload();
  // Reads the other resident weights.
  void load(cpu::Device& device, Reporter& reporter);

  [[nodiscard]] const float* vector(WeightId weight) const override;
  // For one that is worked out from other weights, before any back end has seen it.
  [[nodiscard]] float* vector_to_fill(WeightId weight) { return reinterpret_cast<float*>(blocks_[weight]); }
  [[nodiscard]] bool holds_whole(WeightId weight) const override;
  void prefetch(WeightId weight) override;
  Tile acquire(WeightId weight, uint32_t first_line) override;
  void release(WeightId weight, const Tile& tile) override;
  Tile line(WeightId weight, uint32_t line) override;
  void expect_experts(uint32_t mixture, std::span<const uint32_t> row_counts) override;
  void foresee_experts(const LikelyExperts& likely) override { likely_ = likely; }
  void begin_expert(uint32_t mixture, uint32_t expert) override;

  // For when the next pass is not the one that was read ahead for. Not during a pass.
  void forget_prefetches() { ring_.restart(TileRing::Wanted::streamed, placements_); }

  // Those that passes read: none, if all weights are in memory. For any thread, once loaded.
  [[nodiscard]] std::span<const WeightFiles::value_type> files_in_use() const;

  [[nodiscard]] Overrun overrun() const { return overrun_; }
  [[nodiscard]] ExpertCounts expert_counts() const { return expert_counts_; }
  [[nodiscard]] std::span<const std::byte> resident_memory() const { return resident_; }
  // Reads tiles, without using them, for about this long or until there are no more. Not during a pass.
  double measure_disk_bytes_per_second(double seconds);

 private:
  const std::byte* read_line(const Weight& weight, uint32_t line);
  [[nodiscard]] Tile resident_tile(WeightId weight, uint32_t first_line, uint32_t lines) const;

  [[nodiscard]] bool is_resident(const Mixture& mixture) const;
  void read_likely_experts();
  // Drops what was read ahead in vain.
  void settle_likely_experts(uint32_t mixture, std::span<const uint32_t> row_counts);
  // Reads a tile into its place among those that `placement` calls resident.
  void relay_tile(WeightId id, const Placement& placement, uint32_t tile);
  // The same, packed. A tile that finds no room to spill is dropped, and its place becomes room for others.
  void pack_tile(WeightId id, uint32_t tile, cpu::SpillRoom& room);

  const ModelDescription& model_;
  const ModelPlan& plan_;
  std::vector<Placement> upload_placements_;
  std::vector<Placement> loaded_placements_;  // Empty unless tiles were dropped.
  std::span<const Placement> placements_;     // One of those, or the plan's.
  std::map<WeightId, std::vector<bool>> dropped_;
  Overrun overrun_;
  WeightFiles files_;
  std::span<std::byte> resident_;
  std::vector<std::byte*> blocks_;  // By weight: its part of resident_, or of a slot of the expert cache.
  std::span<std::byte> spill_;      // The rest of resident_.
  Arena spill_reserve_;
  std::span<std::byte> expert_slots_;
  ExpertCache expert_cache_;
  ExpertCounts expert_counts_;
  const Expert* cached_expert_ = nullptr;  // The one that has begun, if it is in its slot.
  LikelyExperts likely_;
  LikelyExperts early_;            // Those of them that the ring has room for.
  float right_share_ = 1;          // Of the last few of those.
  cpu::Device* device_ = nullptr;  // From load() on.
  std::span<std::byte> line_buffer_;
  TileRing ring_;
};

}  // namespace snug
