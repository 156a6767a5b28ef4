#include "engine/weights/tile_ring.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace snug {

TileRing::TileRing(const ModelDescription& model, const ModelPlan& plan, const WeightFiles& files,
                   Arena& arena)
    : model_(model),
      files_(files),
      slots_(plan.ring_slots),
      queue_(model.weights.size() + 1),
      ends_(static_cast<WeightId>(model.weights.size())),
      placements_(plan.placements) {
  for (Slot& slot : slots_) slot.buffer = arena.take_bytes(plan.slot_bytes);
  queue_[ends_].earlier = queue_[ends_].later = ends_;
  try {
    while (readers_.size() < kReaderThreads) {
      readers_.push_back(std::make_unique<Thread>([this] { read_until_stopped(); }));
    }
  } catch (...) {
    stop();
    throw;
  }
}

TileRing::~TileRing() { stop(); }

void TileRing::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  reader_has_work_.notify_all();
  readers_.clear();
}

void TileRing::restart(Wanted wanted, std::span<const Placement> placements) {
  std::unique_lock lock(mutex_);
  while (queue_[ends_].later != ends_) dequeue(queue_[ends_].later);
  wanted_ = wanted;
  for (Slot& slot : slots_) {
    read_finished_.wait(lock, [&] { return slot.state != Slot::State::reading; });
    SNUG_CHECK(slot.state != Slot::State::held);
    slot.state = Slot::State::free;
  }
  placements_ = placements;
}

void TileRing::prefetch(WeightId weight) {
  const std::lock_guard lock(mutex_);
  const auto has_tile = [&](const Slot& slot) {
    return slot.state != Slot::State::free && slot.weight == weight;
  };
  if (placements_[weight].line_count == 0) return;
  if (std::ranges::any_of(slots_, has_tile) || queue_[weight].is_queued) return;
  enqueue(weight, 0, queue_[ends_].earlier);
  if (find_free() != nullptr) reader_has_work_.notify_one();
}

void TileRing::cancel(WeightId weight) {
  const std::lock_guard lock(mutex_);
  if (queue_[weight].is_queued) dequeue(weight);
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::free || slot.weight != weight) continue;
    SNUG_CHECK(slot.state != Slot::State::held);
    slot.is_cancelled = true;
    if (slot.state == Slot::State::ready) slot.state = Slot::State::free;
  }
  reader_has_work_.notify_one();
}

const std::byte* TileRing::acquire(WeightId weight, uint32_t tile) {
  std::unique_lock lock(mutex_);
  SNUG_CHECK(placements_[weight].is_resident(tile) == (wanted_ == Wanted::resident));
  const uint64_t earlier_reads = reads_started_;
  Slot* slot = &wait_for(weight, tile, lock);
  // A read ahead may have failed long ago, and the disk have recovered since.
  if (slot->failure && slot->order < earlier_reads) {
    slot->state = Slot::State::free;
    slot = &wait_for(weight, tile, lock);
  }
  slot->state = slot->failure ? Slot::State::free : Slot::State::held;
  // Taken out, so that the thread that reads the error also frees it.
  if (slot->failure) std::rethrow_exception(std::exchange(slot->failure, nullptr));
  return slot->data;
}

TileRing::Slot& TileRing::wait_for(WeightId weight, uint32_t tile, std::unique_lock<std::mutex>& lock) {
  Slot* slot = nullptr;
  while ((slot = find(weight, tile)) == nullptr || slot->state == Slot::State::reading) {
    if (slot == nullptr) {
      if (find_free() == nullptr) displace_ready_tiles();
      put_first(weight, tile);
      reader_has_work_.notify_one();
    }
    read_finished_.wait(lock);
  }
  SNUG_CHECK(slot->state == Slot::State::ready);
  return *slot;
}

void TileRing::release(WeightId weight, uint32_t tile) {
  {
    const std::lock_guard lock(mutex_);
    Slot* const slot = find(weight, tile);
    SNUG_CHECK(slot != nullptr && slot->state == Slot::State::held);
    slot->state = Slot::State::free;
  }
  reader_has_work_.notify_one();
}

TileRing::Slot* TileRing::find(WeightId weight, uint32_t tile) {
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::free && slot.weight == weight && slot.tile == tile) return &slot;
  }
  return nullptr;
}

TileRing::Slot* TileRing::find_free() {
  const auto slot = std::ranges::find(slots_, Slot::State::free, &Slot::state);
  return slot == slots_.end() ? nullptr : &*slot;
}

void TileRing::enqueue(WeightId weight, uint32_t tile, WeightId after) {
  queue_[weight] = {true, tile, after, queue_[after].later};
  queue_[queue_[after].later].earlier = weight;
  queue_[after].later = weight;
}

void TileRing::dequeue(WeightId weight) {
  Request& request = queue_[weight];
  queue_[request.earlier].later = request.later;
  queue_[request.later].earlier = request.earlier;
  request.is_queued = false;
}

void TileRing::put_first(WeightId weight, uint32_t tile) {
  if (queue_[weight].is_queued) dequeue(weight);
  enqueue(weight, tile, ends_);
}

// Newest first, so that they go back into the queue in their old order.
void TileRing::displace_ready_tiles() {
  while (true) {
    Slot* newest = nullptr;
    for (Slot& slot : slots_) {
      if (slot.state == Slot::State::ready && (newest == nullptr || slot.order > newest->order))
        newest = &slot;
    }
    if (newest == nullptr) return;
    newest->state = Slot::State::free;
    put_first(newest->weight, newest->tile);
  }
}

TileRing::Slot* TileRing::start_next_read() {
  Slot* const slot = find_free();
  while (slot != nullptr && queue_[ends_].later != ends_) {
    const WeightId weight = queue_[ends_].later;
    const uint32_t tile = queue_[weight].next_tile++;
    const Placement& placement = placements_[weight];
    if (tile + 1 == placement.tile_count()) dequeue(weight);
    if (placement.is_resident(tile) == (wanted_ == Wanted::resident) && find(weight, tile) == nullptr) {
      *slot = {slot->buffer, Slot::State::reading, weight, tile, reads_started_++};
      return slot;
    }
  }
  return nullptr;
}

void TileRing::read_until_stopped() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    Slot* const slot = start_next_read();
    if (slot == nullptr) {
      reader_has_work_.wait(lock);
      continue;
    }
    if (find_free() != nullptr) reader_has_work_.notify_one();
    lock.unlock();
    const Placement& placement = placements_[slot->weight];
    const FileRange range = model_.weights[slot->weight].range_of(placement.first_line(slot->tile),
                                                                  placement.lines_in(slot->tile));
    try {
      slot->data = files_[range.file]->read(range.offset_bytes, range.size_bytes, slot->buffer);
    } catch (...) {
      slot->failure = std::current_exception();
    }
    lock.lock();
    slot->state = slot->is_cancelled ? Slot::State::free : Slot::State::ready;
    read_finished_.notify_one();
  }
}

}  // namespace snug
