#include "backend/cuda/courier.h"

namespace snug::cuda {

std::byte* Courier::take_half() {
  turn_ = 1 - turn_;
  device_.wait(kTransferMarks + turn_);
  return halves_[turn_].data();
}

void Courier::send(std::byte* to, const std::byte* from, uint64_t from_stride, uint64_t line_bytes,
                   uint64_t lines) {
  if (line_bytes > most_bytes()) {
    for (uint64_t line = 0; line < lines; ++line)
      send(to + line * line_bytes, from + line * from_stride, line_bytes);
    return;
  }
  for (uint64_t first = 0, count = 0; first < lines; first += count) {
    count = std::min(most_bytes() / line_bytes, lines - first);
    std::byte* const half = take_half();
    for (uint64_t line = 0; line < count; ++line)
      std::memcpy(half + line * line_bytes, from + (first + line) * from_stride, line_bytes);
    device_.upload(to + first * line_bytes, half, count * line_bytes);
    device_.set_mark(kTransferMarks + turn_);
  }
}

void Courier::send(void* to, const void* from, uint64_t bytes) {
  for (uint64_t done = 0, count = 0; done < bytes; done += count) {
    count = std::min(most_bytes(), bytes - done);
    send(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done, count, count, 1);
  }
}

void Courier::fetch(std::byte* to, uint64_t to_stride, const std::byte* from, uint64_t from_stride,
                    uint64_t line_bytes, uint64_t lines) {
  if (line_bytes > most_bytes()) {
    for (uint64_t done = 0; done < line_bytes; done += most_bytes())
      fetch(to + done, to_stride, from + done, from_stride, std::min(most_bytes(), line_bytes - done), lines);
    return;
  }
  for (uint64_t first = 0, count = 0; first < lines; first += count) {
    count = std::min((most_bytes() - line_bytes) / from_stride + 1, lines - first);
    std::byte* const half = take_half();
    device_.download(half, from + first * from_stride, (count - 1) * from_stride + line_bytes);
    device_.set_mark(kTransferMarks + turn_);
    device_.wait(kTransferMarks + turn_);
    for (uint64_t line = 0; line < count; ++line)
      std::memcpy(to + (first + line) * to_stride, half + line * from_stride, line_bytes);
  }
}

}  // namespace snug::cuda
