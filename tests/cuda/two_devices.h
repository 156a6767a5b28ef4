#pragma once

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/row_kernels.h"
#include "cuda/rig.h"
#include "support/support.h"

namespace snug::cuda {

// Two devices of the first GPU, with some numbers in each one's VRAM and some in mapped RAM.
class TwoDevices : public testing::Test {
 protected:
  static constexpr uint64_t kBytes = 1024;

  TwoDevices() { *one_row = 1; }

  [[nodiscard]] Launch doubling(float* to, const float* from) const {
    const MapArguments arguments{.rows = one_row,
                                 .kind = MapArguments::Kind::scale,
                                 .number = 2,
                                 .x = {from, 1, 1, 1},
                                 .width = 1,
                                 .out = {.data = to, .stride = 1, .format = Format::floats}};
    return {map_kernel(), 1, 1, arguments};
  }
  static Copy copying(float* to, const float* from) {
    return {reinterpret_cast<std::byte*>(to), reinterpret_cast<const std::byte*>(from), sizeof(float)};
  }
  static Event end_of(Device& device, Stream stream) {
    const Event event = device.make_event();
    device.signal(stream, event);
    return event;
  }

  // The copy stream brings each number to one slot, and a kernel takes it from there.
  size_t wrong_values_through_slot(bool waits_until_filled, bool waits_until_free) {
    constexpr size_t kRounds = 16;
    constexpr size_t kCount = 4;
    size_t wrong = 0;
    for (size_t round = 0; round < kRounds; ++round) {
      for (size_t index = 0; index < kCount; ++index) ram[index] = static_cast<float>(round * kCount + index);
      for (size_t index = 0; index < kCount; ++index) {
        if (waits_until_free) first->wait(Stream::copy, end_of(*first, Stream::compute));
        first->copy(Stream::copy, copying(first_vram, ram + index));
        if (waits_until_filled) first->wait(Stream::compute, end_of(*first, Stream::copy));
        first->launch(doubling(ram + kCount + index, first_vram));
      }
      for (const Stream stream : {Stream::compute, Stream::copy}) first->wait(end_of(*first, stream));
      for (size_t index = 0; index < kCount; ++index) wrong += ram[kCount + index] == 2 * ram[index] ? 0 : 1;
    }
    return wrong;
  }

  std::unique_ptr<Device> first = open_device(0);
  std::unique_ptr<Device> second = open_device(0);
  float* first_vram = reinterpret_cast<float*>(first->allocate(std::array{kBytes})[0]);
  float* second_vram = reinterpret_cast<float*>(second->allocate(std::array{kBytes})[0]);
  float* ram = reinterpret_cast<float*>(first->allocate_mapped(kBytes).data());
  uint32_t* one_row = reinterpret_cast<uint32_t*>(first->allocate_pinned(sizeof(uint32_t)).data());
};

}  // namespace snug::cuda
