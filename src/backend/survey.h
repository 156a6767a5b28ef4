#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/driver.h"
#include "hardware/gpus.h"

namespace snug::gpu {

// A GPU that the kernel or the driver knows of.
struct SurveyedGpu {
  std::string name;
  std::optional<FoundGpu> found;
  std::optional<double> link_bytes_per_second;
  std::string why_unusable;  // With what to do about it. Empty if it can be used.

  [[nodiscard]] bool is_usable() const { return why_unusable.empty(); }
};

// Pure. The usable ones come first: in the order of `visible`, the value of CUDA_VISIBLE_DEVICES, and with
// integrated ones last. What is free includes what our own context took.
std::vector<SurveyedGpu> survey(const std::vector<PresentGpu>& present, const DriverReport& driver,
                                const std::optional<std::string>& visible, bool allows_software);

struct MachineSurvey {
  std::vector<SurveyedGpu> gpus;
  uint64_t driver_bytes = 0;
  std::string trouble;  // See DriverReport.
};
// See Driver::find_gpus() for when it may be called. It fills in the search's `wants_test`.
MachineSurvey survey_machine(const Driver& driver, const std::vector<PresentGpu>& present, Search search);

}  // namespace snug::gpu
