#pragma once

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
    std::vector<Card*> cards;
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
};

// It does only the work that a wait needs, so results that nobody waited for are missing. Of that work it
// favours one queue after another, by lot, so a queue that lacks a wait also runs too far ahead. A wait can
// only name work that came before it, and so there is no deadlock. For one thread at a time.
class Engine {
 public:
  explicit Engine(uint32_t seed) : random_(seed) {}

  void work_until(Queue::Point point);
  [[nodiscard]] bool toss_coin() { return random_() % 2 == 0; }

  // Of the devices that are open.
  std::vector<Card*> cards;
  std::vector<Queue*> streams;

 private:
  // A block that has started before the kernel in front of it.
  struct EarlyStart {
    const Queue* queue;
    uint32_t block;
  };

  static void need(Queue::Point point);
  template <typename Queues>
  void do_needed_work(const Queues& queues);
  void do_next(Queue& queue);
  void replay(const Queue::Graph& graph);
  void run_kernel(const Queue& queue, const Queue::Kernel& kernel);
  // Returns whether any waited for the previous kernel.
  bool run_blocks(const Card& card, const Launch& launch, std::optional<uint32_t> skipped);
  // Closes all VRAM but what that card may use.
  void open_for(const Card* card);

  std::minstd_rand random_;
  Block block_{random_};
  Block early_block_{random_};
  std::optional<EarlyStart> early_;
};

}  // namespace snug::cuda::emulator
