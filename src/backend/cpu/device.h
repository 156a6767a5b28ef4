#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/cpu/costs/costs.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"
#include "base/thread_pool.h"

namespace snug::cpu {

// The processor: its kernels, its threads and a workspace for each. Models take turns on it.
class Device {
 public:
  Device(const Kernels& kernels, size_t thread_count)
      : kernels_(kernels),
        arena_(thread_count * cpu_costs::kThreadWorkspaceBytes),
        workspaces_(arena_.take_bytes(arena_.unused_bytes())),
        pool_(thread_count) {}

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }
  [[nodiscard]] ThreadPool& pool() { return pool_; }
  [[nodiscard]] std::byte* workspace(size_t thread) const {
    return workspaces_.data() + thread * cpu_costs::kThreadWorkspaceBytes;
  }

  // Calls body(row) for each row, on several threads where there is enough work to pay for that.
  template <typename Body>
  void for_each_row(size_t rows, size_t width, const Body& body) {
    constexpr size_t kFloatsPerItem = 16384;
    const size_t rows_per_item = ceil_div(kFloatsPerItem, width);
    pool_.for_each(ceil_div(rows, rows_per_item), [&](size_t item, size_t /*thread*/) {
      for (size_t row = item * rows_per_item; row < rows && row < (item + 1) * rows_per_item; ++row)
        body(row);
    });
  }

  // Called before each operation of a pass, where another model may be given the cores. May be empty.
  std::function<void()> before_operation;

 private:
  const Kernels& kernels_;
  Arena arena_;
  std::span<std::byte> workspaces_;
  ThreadPool pool_;
};

}  // namespace snug::cpu
