#include "cli/version.h"

#include <fmt/core.h>

#include "backend/cpu/kernels.h"
#include "backend/driver.h"

namespace snug::cli {

std::string version_text() {
  const std::string_view gpu = gpu::back_end_name();
  return fmt::format("snug {}\nback ends: CPU{}{}\nCPU path:  {}\n", SNUG_VERSION, gpu.empty() ? "" : ", ",
                     gpu, cpu::choose_kernels().name);
}

}  // namespace snug::cli
