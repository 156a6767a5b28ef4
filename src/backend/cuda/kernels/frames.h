#pragma once

#include <cstddef>
#include <cstdint>

// A frame is the memory that a page of state lies in. Kernels' page tables hold frames' numbers, whose top
// two bits are their Place.
namespace snug::cuda {

// A gathered frame is a copy in VRAM, for one layer at a time, of a page that lies in RAM.
enum Place : uint32_t { kInVram, kInRam, kGathered, kPlaces };
inline constexpr uint32_t kPlaceShift = 30;

constexpr uint32_t frame_at(Place place, uint32_t index) { return place << kPlaceShift | index; }
constexpr uint32_t place_of(uint32_t frame) { return frame >> kPlaceShift; }
constexpr uint32_t index_of(uint32_t frame) { return frame & ((1U << kPlaceShift) - 1); }

// One layer's frames in one place, as [array][frame]. An array is a head's keys or its values.
struct Frames {
  std::byte* data;
  uint32_t count;

  [[nodiscard]] constexpr std::byte* start_of(uint32_t array, uint32_t index, uint32_t frame_bytes) const {
    return data + (size_t{array} * count + index) * frame_bytes;
  }
};

struct LayerFrames {
  Frames places[kPlaces];

  [[nodiscard]] constexpr std::byte* start_of(uint32_t array, uint32_t frame, uint32_t frame_bytes) const {
    return places[place_of(frame)].start_of(array, index_of(frame), frame_bytes);
  }
};

}  // namespace snug::cuda
