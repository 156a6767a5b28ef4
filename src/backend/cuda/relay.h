#pragma once

#include <span>

#include "backend/cuda/residence.h"

namespace snug::cuda {

// Hands one GPU's outputs on to the next through the first one's pinned RAM, which needs no peer access. Only
// the GPUs wait: the first until the last pass's values have been taken, the second until this one's are
// there. Borrows its arguments.
class Relay {
 public:
  // Whether the outputs of that run lie so that they can be sent, and the pinned RAM holds them.
  static bool can_carry(const Residence& from, const LoweredRun& run);

  Relay(Device& sender, const Residence& from, Device& receiver, const Residence& to);

  void send(const LoweredRun& run, uint32_t rows);
  void receive(const LoweredRun& run, uint32_t rows);

 private:
  Device& sender_;
  const Residence& from_;
  Device& receiver_;
  const Residence& to_;
  Event sent_;
  Event taken_;
};

}  // namespace snug::cuda
