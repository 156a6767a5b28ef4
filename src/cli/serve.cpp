#include <cstdlib>

#include "cli/commands.h"
#include "cli/parent.h"
#include "server/server.h"

namespace snug::cli {

void execute(const ServeCommand& command, Terminal& terminal) {
  server::Settings settings = command.settings;
  if (command.parent) {
    const std::optional<std::string>& socket_path = command.settings.endpoint.socket_path;
    end_with_parent(*command.parent, socket_path ? socket_path->c_str() : nullptr);
    if (!settings.model.ram_bytes) settings.model.ram_bytes = budget_beside_parent(terminal);
  }
  // A parent's API_KEY or DTYPE is its own business.
  const auto environment = [&](const std::string& name) {
    const char* const value = command.parent ? nullptr : std::getenv(name.c_str());
    return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
  };
  server::apply_deployment(command.flags, environment, settings, terminal);
  server::serve(settings, terminal);
}

}  // namespace snug::cli
