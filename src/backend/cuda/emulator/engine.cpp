#include "backend/cuda/emulator/engine.h"

#include <numeric>

#include "base/error.h"

namespace snug::cuda::emulator {

void Engine::need(Queue::Point point) {
  while (point.queue != nullptr && point.queue->needed < point.count) {
    if (const auto* const other = std::get_if<Queue::Point>(&point.queue->at(point.queue->needed++)))
      need(*other);
  }
}

template <typename Queues>
void Engine::do_needed_work(const Queues& queues) {
  constexpr uint32_t kStepsPerLot = 32;
  for (uint64_t step = 0;; ++step) {
    Queue* favourite = nullptr;
    bool has_work = false;
    for (const auto& queue : queues) {
      if (step % kStepsPerLot == 0) queue->priority = random_();
      if (queue->done == queue->needed) continue;
      has_work = true;
      const auto* const awaited = std::get_if<Queue::Point>(&queue->at(queue->done));
      if (awaited != nullptr && !awaited->is_reached()) continue;
      if (favourite == nullptr || queue->priority > favourite->priority) favourite = &*queue;
    }
    if (!has_work) return;
    SNUG_CHECK(favourite != nullptr);
    do_next(*favourite);
  }
}

void Engine::work_until(Queue::Point point) {
  if (point.is_reached()) return;
  need(point);
  do_needed_work(streams);
  open_for(nullptr);
  for (Queue* const stream : streams) {
    stream->work.erase(stream->work.begin(),
                       stream->work.begin() + static_cast<ptrdiff_t>(stream->done - stream->dropped));
    stream->dropped = stream->done;
  }
}

// A card that has failed skips its work, and those that wait for it go on.
void Engine::do_next(Queue& queue) {
  const Queue::Work& work = queue.at(queue.done++);
  if (queue.card.is_broken() || std::holds_alternative<Queue::Point>(work)) return;
  if (const auto* const graph = std::get_if<Queue::Graph*>(&work)) return replay(**graph);
  open_for(&queue.card);
  if (const auto* const kernel = std::get_if<Queue::Kernel>(&work)) return run_kernel(queue, *kernel);
  const Copy& copy = std::get<Copy>(work);
  if (copy.from == nullptr) {
    std::memset(copy.to, 0, copy.bytes);
  } else {
    std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

void Engine::replay(const Queue::Graph& graph) {
  for (Card* const card : graph.cards) card->graphs_left -= card->is_broken() ? 0 : 1;
  for (const std::unique_ptr<Queue>& branch : graph.branches) {
    branch->done = 0;
    branch->needed = branch->work.size();
  }
  do_needed_work(graph.branches);
}

// Where launches overlap, one block of a kernel starts before the kernel in front of it. One branch at a time
// has such a block.
void Engine::run_kernel(const Queue& queue, const Queue::Kernel& kernel) {
  std::optional<uint32_t> skipped;
  bool has_waited = false;
  if (early_ && early_->queue == &queue) {
    early_block_.finish();
    has_waited = early_block_.has_waited();
    skipped = early_->block;
    early_.reset();
  }
  const auto* const next =
      queue.done < queue.needed ? std::get_if<Queue::Kernel>(&queue.at(queue.done)) : nullptr;
  if (next != nullptr && next->may_start_early && !early_) {
    // Later blocks of the first number often have no work.
    early_ = {&queue, static_cast<uint32_t>(random_() % next->launch.grid[1] * next->launch.grid[0])};
    early_block_.start(next->launch, early_->block, queue.card.generation, true);
  }
  if (!run_blocks(queue.card, kernel.launch, skipped) && !has_waited && kernel.is_in_graph)
    kernel_fault("none of its blocks waits for the kernel before it");
}

bool Engine::run_blocks(const Card& card, const Launch& launch, std::optional<uint32_t> skipped) {
  const uint64_t count = uint64_t{launch.grid[0]} * launch.grid[1];
  uint64_t stride = 2 + random_() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  bool has_waited = false;
  for (uint64_t index = 0, number = random_() % count; index < count;
       ++index, number = (number + stride) % count) {
    if (number == skipped || (card.loses_blocks && number == 1)) continue;
    block_.start(launch, static_cast<uint32_t>(number), card.generation, false);
    has_waited = has_waited || block_.has_waited();
  }
  return has_waited;
}

void Engine::open_for(const Card* card) {
  for (Card* const other : cards) {
    if (other->vram) other->vram->set_open(card != nullptr && std::ranges::count(card->reachable, other) > 0);
  }
}

}  // namespace snug::cuda::emulator
