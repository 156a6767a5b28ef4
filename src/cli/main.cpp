#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <new>

#include "backend/cuda/driver.h"
#include "backend/vulkan/driver.h"
#include "base/string_util.h"
#include "cli/commands.h"

namespace {

// Nothing needs tidying: a download can be resumed from any instant. A handler is needed all the same,
// since the first process of a container ignores signals that have none.
void exit_at_once(int signal_number) {
  if (isatty(STDERR_FILENO) != 0) [[maybe_unused]]
    const ssize_t written = write(STDERR_FILENO, "\n", 1);
  _exit(128 + signal_number);
}

int run(const std::vector<std::string>& arguments) {
  using snug::Error;
  snug::cli::Terminal terminal;
  try {
    std::visit([&](const auto& command) { execute(command, terminal); },
               parse_arguments(arguments, terminal));
    return terminal.exit_status;
  } catch (const Error& error) {
    return terminal.report(error);
  } catch (const std::bad_alloc&) {
    return terminal.report(
        Error(snug::ErrorKind::failed, "the system refused a little memory. Check 'ulimit -v'."));
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGINT, exit_at_once);
  std::signal(SIGTERM, exit_at_once);
  try {
#ifdef SNUG_HAS_GGML
    snug::gpu::drivers().push_back(&snug::gpu::ggml_driver());
#endif
#ifdef SNUG_HAS_CUDA
    snug::gpu::drivers().push_back(&snug::cuda::driver());
#endif
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "snug: error: %s\n", snug::escape_controls(error.what()).c_str());
    return 1;
  }
}
