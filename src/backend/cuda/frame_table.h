#pragma once

#include <list>
#include <span>
#include <vector>

#include "backend/cuda/costs/state_frames.h"
#include "backend/cuda/kernels/paging_kernels.h"

namespace snug::cuda {

// Says which frame each page of one kind of state lies in, and decides which pages move. VRAM keeps those
// that were used last, and a page only ever changes frames with another. It touches no device, and only the
// constructor allocates.
class FrameTable {
 public:
  // What a pass does with a page, from the weakest claim on VRAM up.
  enum class Use : uint8_t {
    samples,     // Reads a few of its keys at the most.
    reads,       // Reads all of it, perhaps many times.
    changes,     // Reads and writes it.
    overwrites,  // Needs nothing that it holds.
  };

  // A page that has gone unused for so many passes is idle. With layers on several GPUs, sequences that are
  // running take turns, and should not displace each other.
  static constexpr uint64_t kIdlePasses = 8;

  explicit FrameTable(const KindFrames& frames);

  // For each pass: begin, name all its pages, and place them.
  void begin_pass();
  void use(uint32_t page, Use use);
  // What must be done before the pass. No frame comes twice. Valid until the next call of this or evict().
  std::span<const Exchange> place();
  // Then empties frames of VRAM for the passes to come. That may be done beside this pass.
  std::span<const Exchange> evict();

  // Where the pass finds one of its pages.
  [[nodiscard]] uint32_t frame_of(uint32_t page) const;
  // The frames of RAM that it gathers, in order.
  [[nodiscard]] std::span<const uint32_t> gathered() const { return gathered_; }

 private:
  static constexpr uint32_t kNotGathered = UINT32_MAX;

  struct Page {
    uint32_t frame = 0;
    uint32_t gathered = kNotGathered;  // This and the use are those of its last pass.
    uint64_t last_pass = 0;
    std::list<uint32_t>::iterator in_order;  // If it is in VRAM.
    Use use = Use::samples;
    bool has_content = false;
  };

  [[nodiscard]] bool is_idle(const Page& page) const { return page.last_pass + kIdlePasses <= pass_; }
  [[nodiscard]] bool is_blank(uint32_t page) const { return page >= page_count_; }
  // Moves a page that is in VRAM to the end of the order.
  void renew(const Page& page);
  // The first page, which is in RAM, takes the second's frame and its place in the order.
  void exchange(uint32_t arriving, uint32_t leaving);
  void place_written(uint32_t number);
  void place_read(uint32_t number);

  uint32_t page_count_;
  uint32_t most_gathered_;
  std::vector<Page> pages_;    // Then a blank one for each further frame.
  std::list<uint32_t> order_;  // The pages in VRAM: blank ones, and then the least recently used.
  std::vector<uint32_t> blanks_in_ram_;
  uint64_t pass_ = kIdlePasses;
  std::vector<uint32_t> used_;
  std::vector<uint32_t> gathered_;
  std::vector<Exchange> exchanges_;
};

}  // namespace snug::cuda
