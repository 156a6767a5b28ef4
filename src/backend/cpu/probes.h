#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/device.h"

// What the device's threads can do at best, each measured for about `seconds`. Not during a pass.
namespace snug::cpu {

// `memory` should be larger than the caches.
double measure_ram_bytes_per_second(Device& device, std::span<const std::byte> memory, double seconds);

// Of the kernel that multiplies long prompts by weights in this encoding, on data in the caches.
double measure_flops(Device& device, const Encoding& encoding, double seconds);

}  // namespace snug::cpu
