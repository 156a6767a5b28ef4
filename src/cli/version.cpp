#include "cli/version.h"

#include <fmt/core.h>

#include "backend/cpu/kernels.h"
#include "backend/driver.h"

namespace snug::cli {

std::string version_text() {
  std::string back_ends = "CPU";
  for (const gpu::Driver* const driver : gpu::drivers()) {
    const gpu::Driver::Facts facts = driver->facts();
    back_ends += fmt::format(", {}{}", facts.api_name(),
                             !facts.has_own_kernels ? ""
                             : facts.is_emulated    ? " (own kernels, emulated)"
                                                    : " (own kernels)");
  }
  return fmt::format("snug {}\nback ends: {}\nCPU path:  {}\n", SNUG_VERSION, back_ends,
                     cpu::choose_kernels().name);
}

}  // namespace snug::cli
