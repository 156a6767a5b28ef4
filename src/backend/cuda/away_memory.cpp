#include "backend/cuda/away_memory.h"

#include "backend/accelerator.h"
#include "backend/cuda/costs/tiers.h"
#include "backend/cuda/residence.h"

namespace snug::cuda {

void AwayMemory::allocate(Device& device, Residence& residence) {
  if (ring.empty()) return;
  ring_is_free = device.make_event();
  for (Event& arrival : arrivals) arrival = device.make_event();

  const uint64_t bytes = residence.plan.gpus[residence.site].mapped_weight_bytes;
  std::span<std::byte> ram;
  if (bytes > 0 && residence.plan.may_pin) {
    ram = device.allocate_mapped(bytes);
    if (ram.empty()) throw gpu::PinningRefused();
  } else if (bytes > 0) {
    unpinned = std::make_unique<Arena>(bytes);
    ram = unpinned->take_untouched(bytes);
  }
  for (uint32_t index = 0; index < residence.held.size(); ++index) {
    const Tier tier = residence.tier_of(index);
    if (tier == Tier::vram) continue;
    const FusedMatrix& matrix = residence.matrices.all[index];
    Matrix& planes = residence.held[index].planes;
    // One that lies on the disk has no place but the ring.
    planes = moved_to(tier == Tier::disk ? ring.data() : ram.data(), matrix, tier, planes);
    if (tier == Tier::disk) continue;
    SNUG_CHECK(away_bytes(matrix, tier, planes.tiles) <= ram.size());
    ram = ram.subspan(away_bytes(matrix, tier, planes.tiles));
  }
}

}  // namespace snug::cuda
