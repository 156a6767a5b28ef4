#include "backend/cuda/emulator/engine.h"

#include <chrono>
#include <numeric>
#include <thread>

#include "backend/cuda/emulator/peer_primitives.h"

namespace snug::cuda {
namespace {

uint64_t idle_nanoseconds = 0;

}  // namespace

void pause_for_peers() { Block::running().pause(); }
uint64_t nanoseconds() { return idle_nanoseconds; }

namespace emulator {

void Engine::need(Queue::Point point) {
  while (point.queue != nullptr && point.queue->needed < point.count) {
    if (const auto* const other = std::get_if<Queue::Point>(&point.queue->at(point.queue->needed++)))
      need(*other);
  }
}

bool Engine::need_more() {
  bool has_more = false;
  for (Queue* const stream : streams) {
    if (stream->done < stream->needed || stream->needed == stream->end().count) continue;
    need({stream, stream->needed + 1});
    has_more = true;
  }
  return has_more;
}

// A device that has failed will never answer, so then the clock hurries.
void Engine::idle(std::unique_lock<std::mutex>& lock) {
  open_for(nullptr);
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  lock.lock();
  idle_nanoseconds += std::ranges::any_of(cards, &Card::is_broken) ? 1'000'000'000 : 2'000'000;
  ++changes_;
}

template <typename Queues>
bool Engine::advance_favourite(const Queues& queues) {
  constexpr uint32_t kStepsPerLot = 32;
  const bool draws_lots = random_() % kStepsPerLot == 0;
  Queue* favourite = nullptr;
  for (const auto& queue : queues) {
    if (draws_lots) queue->priority = random_();
    if (queue->done == queue->needed || queue->tried_at == changes_) continue;
    const auto* const awaited = std::get_if<Queue::Point>(&queue->at(queue->done));
    if (awaited != nullptr && !awaited->is_reached()) continue;
    if (favourite == nullptr || queue->priority > favourite->priority) favourite = &*queue;
  }
  if (favourite == nullptr) return false;

  Queue& queue = *favourite;
  const Queue::Work& work = queue.at(queue.done);
  // A card that has failed skips its work, and those that wait for it go on.
  if (!queue.has_begun && !queue.card.is_broken()) {
    begin(queue, work);
    queue.has_begun = true;
    ++changes_;
  }
  if (queue.has_begun && !go_on(queue, work)) {
    queue.tried_at = changes_;
    return true;
  }
  queue.has_begun = false;
  ++queue.done;
  ++changes_;
  return true;
}

void Engine::work_until(Queue::Point point, std::unique_lock<std::mutex>& lock) {
  if (point.is_reached()) return;
  need(point);
  for (Queue* const stream : streams) stream->priority = random_();
  while (!point.is_reached()) {
    if (!advance_favourite(streams) && !need_more()) idle(lock);
  }
  open_for(nullptr);
  for (Queue* const stream : streams) {
    stream->work.erase(stream->work.begin(),
                       stream->work.begin() + static_cast<ptrdiff_t>(stream->done - stream->dropped));
    stream->dropped = stream->done;
  }
}

void Engine::begin(Queue& queue, const Queue::Work& work) {
  if (const auto* const graph = std::get_if<Queue::Graph*>(&work)) {
    queue.card.graphs_left -= queue.card.is_broken() ? 0 : 1;
    for (const std::unique_ptr<Queue>& branch : (*graph)->branches) {
      branch->done = 0;
      branch->needed = branch->work.size();
      branch->priority = random_();
    }
  } else if (const auto* const kernel = std::get_if<Queue::Kernel>(&work)) {
    open_for(&queue.card);
    begin_kernel(queue, *kernel);
  } else if (const auto* const copy = std::get_if<Copy>(&work)) {
    open_for(&queue.card);
    if (copy->from == nullptr) {
      std::memset(copy->to, 0, copy->bytes);
    } else {
      std::memcpy(copy->to, copy->from, copy->bytes);
    }
  }
}

bool Engine::go_on(Queue& queue, const Queue::Work& work) {
  if (const auto* const graph = std::get_if<Queue::Graph*>(&work)) {
    while (advance_favourite((*graph)->branches)) continue;
    return std::ranges::all_of((*graph)->branches, [](const std::unique_ptr<Queue>& branch) {
      return branch->done == branch->needed;
    });
  }
  for (size_t left = queue.paused.size(); left > 0; --left) {
    Block& block = *queue.paused.front();
    queue.paused.erase(queue.paused.begin());
    open_for(&queue.card);
    block.finish();
    put_down(block, queue, std::get<Queue::Kernel>(work).launch);
  }
  return queue.paused.empty();
}

// Where launches overlap, one block of a kernel starts before the kernel in front of it. One branch at a time
// has such a block.
void Engine::begin_kernel(Queue& queue, const Queue::Kernel& kernel) {
  const Launch& launch = kernel.launch;
  bool has_waited = false;
  std::optional<uint32_t> skipped;
  if (early_ && early_->queue == &queue) {
    early_->block->finish();
    has_waited = early_->block->has_waited();
    put_down(*early_->block, queue, launch);
    skipped = early_->number;
    early_.reset();
  }
  const auto* const next =
      queue.done + 1 < queue.needed ? std::get_if<Queue::Kernel>(&queue.at(queue.done + 1)) : nullptr;
  if (next != nullptr && next->may_start_early && !early_) {
    // Later blocks of the first number often have no work.
    early_ = {&queue, &take_block(next->launch),
              static_cast<uint32_t>(random_() % next->launch.grid[1] * next->launch.grid[0])};
    early_->block->start(next->launch, early_->number, queue.card.generation, true);
  }

  const uint64_t count = uint64_t{launch.grid[0]} * launch.grid[1];
  uint64_t stride = 2 + random_() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  for (uint64_t index = 0, number = random_() % count; index < count;
       ++index, number = (number + stride) % count) {
    if (number == skipped || (queue.card.loses_blocks && number == 1)) continue;
    Block& block = take_block(launch);
    block.start(launch, static_cast<uint32_t>(number), queue.card.generation, false);
    has_waited = has_waited || block.has_waited();
    put_down(block, queue, launch);
  }
  if (kernel.is_in_graph && !has_waited) kernel_fault("none of its blocks waits for the kernel before it");
}

std::vector<Block*>& Engine::free_blocks(const Launch& launch) {
  return launch.kernel.threads <= 64 ? free_small_blocks_ : free_large_blocks_;
}

Block& Engine::take_block(const Launch& launch) {
  std::vector<Block*>& free = free_blocks(launch);
  if (free.empty()) return blocks_.emplace_back(random_);
  Block& block = *free.back();
  free.pop_back();
  return block;
}

void Engine::put_down(Block& block, Queue& queue, const Launch& launch) {
  (block.is_paused() ? queue.paused : free_blocks(launch)).push_back(&block);
}

void Engine::open_for(const Card* card) {
  for (Card* const other : cards) {
    if (other->vram) other->vram->set_open(card != nullptr && std::ranges::count(card->reachable, other) > 0);
  }
}

}  // namespace emulator
}  // namespace snug::cuda
