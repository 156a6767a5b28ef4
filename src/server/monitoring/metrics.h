#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "engine/scheduling/counts.h"
#include "engine/scheduling/job.h"

namespace snug {
class PoolingService;
}

namespace snug::server {

// Prometheus' text, under TGI's names and vLLM's, so that existing dashboards work. For any thread.
class Metrics {
 public:
  Metrics();

  void count_end(const Job& job);
  void count_failure(const char* cause);
  [[nodiscard]] std::string text(const SchedulerCounts& counts, const PoolingService& pooling) const;

 private:
  // Each bucket's bound is twice the last.
  struct Histogram {
    const char* name;
    double first_bound;
    std::array<uint64_t, 20> counts{};
    uint64_t total = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::vector<Histogram> histograms_;
  uint64_t successes_ = 0;
  std::map<std::string, uint64_t> failures_;
};

}  // namespace snug::server
