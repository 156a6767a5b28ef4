#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <stdexcept>

#include "backend/backend.h"
#include "base/reporter.h"

namespace snug::cpu {
class Device;
}

namespace snug::gpu {

// The weights' values need more room than their headers suggested. Plan again with `costs`.
struct WiderThanPlanned : std::runtime_error {
  WiderThanPlanned(const std::string& message, std::shared_ptr<const GpuCosts> corrected)
      : std::runtime_error(message), costs(std::move(corrected)) {}
  std::shared_ptr<const GpuCosts> costs;
};

// The system will not pin the RAM that the plan maps. Plan again without.
struct PinningRefused : std::exception {};

// What a GPU cannot execute.
struct Refusals {
  std::set<size_t> stages;
  std::set<size_t> mixtures;
};

// Of a GPU's cache of experts. A use is one pass's, whatever the number of rows.
struct ExpertTraffic {
  uint64_t uses = 0;
  uint64_t hits = 0;
  uint64_t decoding_uses = 0;  // These two are of the passes that read no prompt.
  uint64_t decoding_hits = 0;
  uint64_t reads_ahead = 0;  // Made for a prompt before its router had run, whether used or not.
  uint64_t disk_reads = 0;
  uint64_t moved_bytes = 0;  // Into VRAM or through it, as the GPU lays them out.
};

// State that has moved between VRAM and RAM.
struct PageTraffic {
  uint64_t in_bytes = 0;
  uint64_t out_bytes = 0;
};

// The back end of one GPU, laid out by the plan.
class Accelerator : public Backend {
 public:
  // Start-up, in this order, after prepare(). Everything that can go wrong with the device does so before a
  // weight is read.
  virtual Refusals find_refusals() { return {}; }
  // Makes every buffer that it will ever have. False if the device is out of memory, as for the next.
  [[nodiscard]] virtual bool allocate() = 0;
  // Runs the largest and the smallest pass, so that all that the driver makes on first use is there too.
  [[nodiscard]] virtual bool rehearse() = 0;
  // Only for a team. `members` is by site, and null for a GPU that is not used. Borrows them.
  virtual void join_team(std::span<Accelerator* const> /*members*/) {}
  // Borrows the first two for good. `gather` may be empty. May throw WiderThanPlanned.
  virtual void load(cpu::Device& host, WeightSource& weights, std::span<std::byte> gather,
                    Reporter& reporter) = 0;

  // After allocate(), for two GPUs that each have one run of a decoder's pass, where this one's inputs are
  // the other's outputs. True if it will take them without the host.
  [[nodiscard]] virtual bool follow(Accelerator& /*previous*/) { return false; }

  // Counted at the allocator or, on a discrete GPU, the fall in its free memory if that is more.
  [[nodiscard]] virtual uint64_t peak_bytes() = 0;
  // Waits for the passes under way.
  [[nodiscard]] virtual ExpertTraffic expert_traffic() { return {}; }
  // Of its own part of a pass with so many rows. Only before the first real pass.
  virtual double measure_pass_seconds(uint32_t rows) = 0;
  [[nodiscard]] virtual PageTraffic page_traffic() const { return {}; }
  // Whether an error has left it unable to run any further pass. For any thread.
  [[nodiscard]] virtual bool has_failed() const { return false; }
};

}  // namespace snug::gpu
