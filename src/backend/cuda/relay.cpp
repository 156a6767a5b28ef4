#include "backend/cuda/relay.h"

namespace snug::cuda {
namespace {

// Calls `move` with each value's place in VRAM, its place in the pinned RAM, and its bytes.
template <typename Move>
void for_each_value(const Residence& home, std::span<const View> views, uint32_t rows, std::byte* pinned,
                    const Move& move) {
  for (const View& view : views) {
    const uint64_t bytes = uint64_t{rows} * view.width * sizeof(float);
    if (bytes > 0) move(reinterpret_cast<std::byte*>(home.floats_of(view)), pinned, bytes);
    pinned += bytes;
  }
}

}  // namespace

bool Relay::can_carry(const Residence& from, const LoweredRun& run) {
  uint64_t bytes = 0;
  for (const View& view : run.outputs) {
    if (from.lowered.buffers[view.buffer].width != view.width) return false;
    bytes += uint64_t{from.layout.limits.rows} * view.width * sizeof(float);
  }
  return bytes <= from.staging.relay.size();
}

Relay::Relay(Device& sender, const Residence& from, Device& receiver, const Residence& to)
    : sender_(sender),
      from_(from),
      receiver_(receiver),
      to_(to),
      sent_(sender.make_event()),
      taken_(receiver.make_event()) {}

void Relay::send(const LoweredRun& run, uint32_t rows) {
  sender_.wait(Stream::compute, taken_);
  for_each_value(
      from_, run.outputs, rows, from_.staging.relay.data(),
      [&](std::byte* vram, std::byte* pinned, uint64_t bytes) { sender_.download(pinned, vram, bytes); });
  sender_.signal(Stream::compute, sent_);
}

void Relay::receive(const LoweredRun& run, uint32_t rows) {
  receiver_.wait(Stream::compute, sent_);
  for_each_value(
      to_, run.inputs, rows, from_.staging.relay.data(),
      [&](std::byte* vram, std::byte* pinned, uint64_t bytes) { receiver_.upload(vram, pinned, bytes); });
  receiver_.signal(Stream::compute, taken_);
}

}  // namespace snug::cuda
