#pragma once

#include <atomic>
#include <span>

#include "base/reporter.h"
#include "base/stopwatch.h"
#include "engine/weights/tile_ring.h"

namespace snug {

// Knows whether a server can still read the weights that it streams. Borrows the files and the reporter.
class DiskWatch {
 public:
  static constexpr double kSecondsBetweenChecks = 0.5;

  DiskWatch(std::span<const WeightFiles::value_type> files, Reporter& reporter)
      : files_(files), reporter_(reporter) {}

  // For one thread, between passes and while idle: a server that is sent no requests must recover too.
  void check_if_due();
  // For any thread. Never waits for the disk.
  [[nodiscard]] bool is_readable() const;

 private:
  std::span<const WeightFiles::value_type> files_;
  Reporter& reporter_;
  Stopwatch since_check_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace snug
