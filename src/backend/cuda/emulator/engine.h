#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <variant>
#include <vector>

#include "backend/cuda/emulator/block.h"
#include "backend/cuda/emulator/mapping.h"

// How emulated devices get through their streams and graphs.
namespace snug::cuda::emulator {

// What a device's work needs of it.
struct Card {
  [[nodiscard]] bool is_broken() const { return graphs_left == 0; }

  uint32_t generation = 0;
  bool loses_blocks = false;
  uint64_t graphs_left = UINT64_MAX;
  std::optional<Mapping> vram;
  std::vector<const Card*> reachable;  // Itself, and its enabled peers.
};

// A stream, or a branch of a graph.
struct Queue {
  // Reached once so much of that queue's work is done. As work, it is a wait for that.
  struct Point {
    [[nodiscard]] bool is_reached() const { return queue == nullptr || queue->done >= count; }

    Queue* queue = nullptr;
    uint64_t count = 0;
  };

  struct Kernel {
    Launch launch;
    bool is_in_graph = false;
    bool may_start_early = false;
  };

  struct Graph {
    std::vector<std::unique_ptr<Queue>> branches;
  };

  // A copy from null writes zeros.
  using Work = std::variant<Copy, Kernel, Point, Graph*>;

  explicit Queue(Card& own_card) : card(own_card) {}
  [[nodiscard]] Point end() { return {this, dropped + work.size()}; }
  [[nodiscard]] const Work& at(uint64_t number) const { return work[number - dropped]; }

  Card& card;
  std::vector<Work> work;
  uint64_t dropped = 0;  // From the front of `work`.
  uint64_t done = 0;
  uint64_t needed = 0;
  uint64_t priority = 0;
  bool has_begun = false;          // Its next work, which has then had to pause.
  std::vector<Block*> paused;      // Of that work, if it is a kernel.
  uint64_t tried_at = UINT64_MAX;  // The engine's count of changes when it last paused.
};

// It does only the work that a wait needs, so results that nobody waited for are missing. Of that work it
// favours one queue after another, by lot, so a queue that lacks a wait also runs too far ahead. A wait can
// only name work that came before it, so waits cannot deadlock. A kernel that polls for another's results
// pauses, and other work is then done whether it is needed or not.
class Engine {
 public:
  explicit Engine(uint32_t seed) : random_(seed) {}

  // `lock` guards the engine and its queues. It is let go while only another thread could bring progress.
  void work_until(Queue::Point point, std::unique_lock<std::mutex>& lock);

  // Of the devices that are open.
  std::vector<Card*> cards;
  std::vector<Queue*> streams;

 private:
  // A block that has started before the kernel in front of it.
  struct EarlyStart {
    const Queue* queue;
    Block* block;
    uint32_t number;
  };

  static void need(Queue::Point point);
  // False if no stream is idle and has more.
  bool need_more();
  void idle(std::unique_lock<std::mutex>& lock);
  // False if none of them can go on.
  template <typename Queues>
  bool advance_favourite(const Queues& queues);
  void begin(Queue& queue, const Queue::Work& work);
  // Returns whether the work has ended.
  bool go_on(Queue& queue, const Queue::Work& work);
  void begin_kernel(Queue& queue, const Queue::Kernel& kernel);
  Block& take_block(const Launch& launch);
  // Frees it, unless it has paused.
  void put_down(Block& block, Queue& queue, const Launch& launch);
  std::vector<Block*>& free_blocks(const Launch& launch);
  // Closes all VRAM but what that card may use.
  void open_for(const Card* card);

  std::minstd_rand random_;
  std::deque<Block> blocks_;
  // Kernels that poll are small, and must not tie up blocks that have grown many threads.
  std::vector<Block*> free_small_blocks_, free_large_blocks_;
  std::optional<EarlyStart> early_;
  uint64_t changes_ = 0;
};

}  // namespace snug::cuda::emulator
