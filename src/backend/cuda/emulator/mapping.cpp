#include "backend/cuda/emulator/mapping.h"

#include <sys/mman.h>

#include "backend/cuda/device.h"
#include "base/arithmetic.h"
#include "base/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) static_cast<void>(0)
#endif

namespace snug::cuda::emulator {

Mapping::Mapping(std::span<const uint64_t> sizes) {
  uint64_t bytes = kAlignmentBytes;
  for (const uint64_t size : sizes) bytes += round_up(size, kAlignmentBytes) + kAlignmentBytes;
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw DeviceError("out of memory", true);
  whole_ = {static_cast<std::byte*>(start), bytes};
  madvise(start, bytes, MADV_HUGEPAGE);
  std::memset(start, 0xff, bytes);
  ASAN_POISON_MEMORY_REGION(start, bytes);
  std::byte* next = whole_.data() + kAlignmentBytes;
  for (const uint64_t size : sizes) {
    ASAN_UNPOISON_MEMORY_REGION(next, size);
    buffers_.emplace_back(next, size);
    next += round_up(size, kAlignmentBytes) + kAlignmentBytes;
  }
}

Mapping::~Mapping() {
  ASAN_UNPOISON_MEMORY_REGION(whole_.data(), whole_.size());
  munmap(whole_.data(), whole_.size());
}

bool Mapping::holds(const std::byte* start, uint64_t bytes) const {
  const auto next = std::ranges::upper_bound(buffers_, start, {},
                                             [](std::span<const std::byte> buffer) { return buffer.data(); });
  return next != buffers_.begin() && start + bytes <= next[-1].data() + next[-1].size();
}

void Mapping::set_open(bool is_open) {
  if (is_open == is_open_) return;
  is_open_ = is_open;
  SNUG_CHECK(mprotect(whole_.data(), whole_.size(), is_open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0);
}

}  // namespace snug::cuda::emulator
