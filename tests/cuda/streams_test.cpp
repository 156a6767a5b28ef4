// Streams, events, graphs with branches, mapped RAM and peers, as any device must give them.

#include "cuda/two_devices.h"

namespace snug::cuda {
namespace {

using Streams = TwoDevices;

TEST_F(Streams, KernelsOfEveryDeviceUseMappedRamAtTheHostsAddress) {
  ram[0] = 5;
  first->launch(doubling(ram + 1, ram));
  second->wait(Stream::copy, end_of(*first, Stream::compute));
  second->launch(Stream::copy, doubling(ram + 2, ram + 1));
  first->wait(end_of(*second, Stream::copy));
  EXPECT_EQ(ram[2], 20);
}

TEST_F(Streams, ASlotWithBothWaitsGivesEveryValue) { EXPECT_EQ(wrong_values_through_slot(true, true), 0U); }

TEST_F(Streams, AGraphsBranchesWaitForEachOther) {
  const GraphNode nodes[] = {{doubling(first_vram, ram), Stream::copy, {}},
                             {doubling(first_vram + 1, first_vram), Stream::compute, {0}},
                             {doubling(ram + 1, first_vram + 1), Stream::copy, {1}},
                             {doubling(ram + 2, first_vram), Stream::compute, {}}};
  const Device::GraphId graph = first->record(nodes, list_devices()[0].can_overlap_launches);
  for (int round = 1; round <= 8; ++round) {
    ram[0] = static_cast<float>(round);
    first->replay(graph);
    first->wait(end_of(*first, Stream::compute));
    EXPECT_EQ(ram[1], 8 * round);
    EXPECT_EQ(ram[2], 4 * round);
  }
}

TEST_F(Streams, ADeviceThatEndsWaitsForThoseThatUseItsMemory) {
  auto* const others = reinterpret_cast<float*>(second->allocate_mapped(sizeof(float)).data());
  *others = 1;
  first->launch(doubling(ram, others));
  second.reset();
  EXPECT_EQ(ram[0], 2);
}

}  // namespace
}  // namespace snug::cuda
