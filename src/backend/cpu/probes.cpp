#include "backend/cpu/probes.h"

#include <algorithm>
#include <cstring>

#include "base/stopwatch.h"

namespace snug::cpu {
namespace {

template <size_t kStreams, bool kPrefetches>
double measure_reading(Device& device, std::span<const std::byte> memory, double seconds) {
  constexpr size_t kLineBytes = 64;
  constexpr size_t kAheadBytes = 2 * kKiB;
  const size_t stream_bytes = std::min<size_t>(kMiB / kStreams, memory.size() / kStreams);
  const size_t item_count = memory.size() / (stream_bytes * kStreams);
  const size_t items_per_round = 16 * device.pool().thread_count();
  const Stopwatch stopwatch;
  size_t items_done = 0;
  for (; items_done == 0 || stopwatch.seconds() < seconds; items_done += items_per_round) {
    device.pool().for_each(items_per_round, [&](size_t item, size_t thread) {
      const std::byte* const start = &memory[(items_done + item) % item_count * stream_bytes * kStreams];
      std::byte seen{};
      for (size_t at = 0; at < stream_bytes; at += kLineBytes) {
        for (size_t stream = 0; stream < kStreams; ++stream) {
          if (kPrefetches) __builtin_prefetch(start + stream * stream_bytes + at + kAheadBytes);
          seen ^= start[stream * stream_bytes + at];
        }
      }
      *device.workspace(thread) = seen;
    });
  }
  return static_cast<double>(items_done * stream_bytes * kStreams) / stopwatch.seconds();
}

constexpr size_t kZeroBytes = 24 * kKiB;

// Calls multiply(workspace) on every thread for about this long. Returns the calls a second.
template <typename Multiply>
double measure_rate(Device& device, double seconds, const Multiply& multiply) {
  constexpr size_t kRepeats = 50;
  const size_t items = 4 * device.pool().thread_count();
  const Stopwatch stopwatch;
  size_t items_done = 0;
  for (; items_done == 0 || stopwatch.seconds() < seconds; items_done += items) {
    device.pool().for_each(items, [&](size_t /*item*/, size_t thread) {
      // Weights, inputs and groups are all the same zeros.
      std::memset(device.workspace(thread), 0, kZeroBytes);
      for (size_t repeat = 0; repeat < kRepeats; ++repeat) multiply(device.workspace(thread));
    });
  }
  return static_cast<double>(items_done * kRepeats) / stopwatch.seconds();
}

double measure_block_flops(Device& device, const Encoding& encoding, double seconds) {
  constexpr size_t kInputs = cpu_costs::kBlockPieceInputs;
  constexpr size_t kTokens = BlockProduct::kMostTokens;
  const BlockKernels::Multiply multiply = device.kernels().blocks.multiply[BlockKernels::index_of(encoding)];
  const size_t blocks = kInputs / encoding.block_inputs();
  const WinogradKernels* const all = device.kernels().blocks.winograd;
  if (all != nullptr && !encoding.blocks->is_float) {
    constexpr size_t kEvenTokens = round_down(kTokens, WidenedProduct::kTokensAtOnce);
    constexpr size_t kRows = WidenedProduct::kStrips * cpu_costs::kStripRows;
    const auto multiply_widened = all[BlockKernels::index_of(encoding)].multiply;
    return 2 * kRows * kInputs * kEvenTokens * measure_rate(device, seconds, [&](std::byte* zeros) {
             multiply_widened({zeros, WidenedProduct::kStrips, kInputs / encoding.blocks->run_inputs, zeros,
                               64, kEvenTokens, reinterpret_cast<float*>(zeros + kZeroBytes), kRows, false});
           });
  }
  return 2 * cpu_costs::kStripRows * kInputs * kTokens * measure_rate(device, seconds, [&](std::byte* zeros) {
           multiply({zeros, blocks, zeros, zeros, 64, kTokens, reinterpret_cast<float*>(zeros + kZeroBytes),
                     cpu_costs::kStripRows, false, reinterpret_cast<float*>(zeros), blocks, blocks});
         });
}

}  // namespace

// Some processors read one stream fastest, others several, and some are best left to prefetch by themselves.
double measure_ram_bytes_per_second(Device& device, std::span<const std::byte> memory, double seconds) {
  return std::max({measure_reading<1, true>(device, memory, seconds / 3),
                   measure_reading<8, true>(device, memory, seconds / 3),
                   measure_reading<4, false>(device, memory, seconds / 3)});
}

double measure_flops(Device& device, const Encoding& encoding, double seconds) {
  if (encoding.blocks != nullptr) return measure_block_flops(device, encoding, seconds);
  constexpr size_t kStrips = 4;
  constexpr size_t kSteps = 96;
  constexpr size_t kTokens = 96;
  constexpr size_t kStripBytes = kSteps * cpu_costs::kStepBytes;
  static_assert(kStrips * kStripBytes <= kZeroBytes);
  const Kernels& kernels = device.kernels();
  const bool in_integers = encoding.bits == 4 || encoding.bits == 8;
  const bool as_stored =
      in_integers || (encoding.codes == nullptr && kernels.for_weights(encoding).widen == nullptr);
  const Encoding& used = as_stored ? encoding : kF32;
  const size_t weights = kStrips * cpu_costs::kStripRows * kSteps * 32 / used.bits;
  return static_cast<double>(2 * weights * kTokens) * measure_rate(device, seconds, [&](std::byte* zeros) {
           auto* const out = reinterpret_cast<float*>(zeros + kZeroBytes);
           const Product product{
               zeros, kStripBytes, kStrips, kSteps, zeros, 64, kTokens, out, kStrips * cpu_costs::kStripRows,
               false};
           if (in_integers) {
             kernels.codes.multiply_integers(
                 product, {reinterpret_cast<float*>(zeros), 0, zeros, cpu_costs::kCodeRunInputs},
                 encoding.bits, zeros + 2 * kZeroBytes);
           } else {
             kernels.for_weights(used).multiply(product);
           }
         });
}

}  // namespace snug::cpu
