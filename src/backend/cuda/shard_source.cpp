#include "backend/cuda/shard_source.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace snug::cuda {
namespace {

[[noreturn]] void abort_in_pass() { abort_on_bug("a team reads no weights in a pass", __FILE__, __LINE__); }

}  // namespace

void SharedReading::leave(size_t member) {
  const std::lock_guard lock(mutex_);
  readers_[member].has_left = true;
  read_if_all_wait();
}

void SharedReading::prefetch(WeightId weight) {
  const std::lock_guard lock(mutex_);
  source_.prefetch(weight);
}

Tile SharedReading::acquire(size_t member, WeightId weight, uint32_t line) {
  std::unique_lock lock(mutex_);
  Reader& own = readers_[member];
  if (weight != own.weight || line <= own.line) ++own.weights_begun;
  own.weight = weight;
  own.line = line;
  own.is_waiting = true;
  read_if_all_wait();
  has_read_.wait(lock, [&] { return !own.is_waiting || failure_; });
  if (own.is_waiting) std::rethrow_exception(failure_);
  return own.tile;
}

void SharedReading::read_if_all_wait() {
  const Reader* last = nullptr;
  for (const Reader& reader : readers_) {
    if (reader.has_left) continue;
    if (!reader.is_waiting || failure_) return;
    if (last == nullptr ||
        std::pair(reader.weights_begun, reader.line) < std::pair(last->weights_begun, last->line))
      last = &reader;
  }
  if (last == nullptr) return;
  const auto has = [](const Read& read, const Reader& reader) {
    return read.weight == reader.weight && reader.line - read.tile.first_line < read.tile.lines;
  };
  try {
    auto read = std::ranges::find_if(held_, [&](const Read& other) { return has(other, *last); });
    if (read == held_.end())
      read = held_.insert(read, {last->weight, source_.acquire(last->weight, last->line)});
    for (Reader& reader : readers_) {
      if (reader.has_left || !has(*read, reader)) continue;
      reader.tile = read->tile;
      reader.is_waiting = false;
      ++read->holders;
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
  has_read_.notify_all();
}

void SharedReading::release(WeightId weight, const Tile& tile) {
  const std::lock_guard lock(mutex_);
  const auto read = std::ranges::find_if(held_, [&](const Read& other) {
    return other.weight == weight && other.tile.first_line == tile.first_line;
  });
  if (--read->holders > 0) return;
  source_.release(weight, tile);
  held_.erase(read);
}

const float* ShardSource::vector(WeightId weight) const {
  const auto part = model_.shard->vectors.find(weight);
  if (part == model_.shard->vectors.end()) return reading_.source_.vector(weight);
  if (std::exchange(last_part_, weight) == weight) return numbers_.data();
  const auto [whole, kept] = part->second;
  const float* const all = reading_.source_.vector(whole);
  numbers_.resize(model_.weights[weight].inputs);
  for (size_t index = 0; index < numbers_.size(); ++index)
    numbers_[index] = all[index / kept.count * kept.period + kept.first + index % kept.count];
  return numbers_.data();
}

Tile ShardSource::line(WeightId /*weight*/, uint32_t /*line*/) { abort_in_pass(); }
void ShardSource::expect_experts(uint32_t /*mixture*/, std::span<const uint32_t> /*row_counts*/) {
  abort_in_pass();
}
void ShardSource::begin_expert(uint32_t /*mixture*/, uint32_t /*expert*/) { abort_in_pass(); }

}  // namespace snug::cuda
