#pragma once

#include <functional>
#include <string_view>

#include "backend/driver.h"

// Finding GPUs. A driver may crash on one that is full, busy or broken, and takes RAM for good, so a child
// process does the asking.
namespace snug::gpu {

// The child reports each step before it takes the next.
class ProbeLog {
 public:
  explicit ProbeLog(int descriptor);

  void begin(std::string_view name) const;
  void end(const FoundGpu& gpu) const;
  // The driver's own words on why there may be more GPUs, or why the last one has failed.
  void complain(std::string_view words) const;

 private:
  int descriptor_;
  uint64_t own_bytes_;
};

// `probe` examines the GPUs from `first` on. If it dies at one, that gets a fault, and another child goes on
// with the next. The report's trouble is the last complaint, or what `probe` threw.
DriverReport probe_in_child(GpuApi api, const std::function<void(size_t first, const ProbeLog& log)>& probe);

}  // namespace snug::gpu
