#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <stdexcept>

#include "backend/cpu/device.h"
#include "backend/vulkan/costs/costs.h"
#include "base/reporter.h"
#include "graph/pass.h"

namespace snug::gpu {

// The weights showed that the plan trusted the config too far. Plan again with `trust`.
struct MisplacedTrust : std::runtime_error {
  MisplacedTrust(const std::string& message, gpu_costs::Trust deserved)
      : std::runtime_error(message), trust(deserved) {}
  gpu_costs::Trust trust;
};

// What a GPU cannot execute.
struct Refusals {
  std::set<size_t> stages;
  std::set<size_t> mixtures;
};

// One GPU's part of one model, laid out by the plan. For one thread.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Start-up, in this order. Everything that can go wrong with the device does so before a weight is read.
  virtual Refusals find_refusals() = 0;
  // Makes every buffer that it will ever have. False if the device is out of memory, as for the next.
  [[nodiscard]] virtual bool allocate() = 0;
  // Runs the largest and the smallest pass, so that ggml's own pools and kernels are there too.
  [[nodiscard]] virtual bool rehearse() = 0;
  // Borrows the first two for good. `gather` may be empty. May throw MisplacedTrust.
  virtual void load(cpu::Device& host, WeightSource& weights, std::span<std::byte> gather,
                    Reporter& reporter) = 0;

  // Counted at the allocator or, on a discrete GPU, the fall in its free memory if that is more.
  [[nodiscard]] virtual uint64_t peak_bytes() = 0;
  // Of its own part of a pass with so many rows and a full cache. Only before the first real pass.
  virtual double measure_pass_seconds(uint32_t rows) = 0;

  // A pass. Operations are queued, and run no later than when a value is asked for or the pass ends.
  virtual void begin_pass(std::span<const Segment> segments) = 0;
  virtual void begin_stage(size_t index) = 0;
  // A Linear whose matrix is not here streams it. A sliced head's result has only this GPU's columns.
  virtual void run(const Operation& operation) = 0;
  // Starts what is queued, and does not wait for it.
  virtual void submit() = 0;
  virtual void put(Value value, const Rows& from) = 0;
  virtual void get(Value value, const Rows& to) = 0;
  // Makes the stage's result the next one's input.
  virtual void carry(Value result) = 0;
  virtual void keep_first_rows(size_t count) = 0;
  virtual void end_pass() = 0;
};

}  // namespace snug::gpu
