#include "cli/commands.h"

namespace snug::cli {

void execute(const BatchCommand& /*command*/, Terminal& /*terminal*/) {
  refuse("batches are not supported yet.");
}

}  // namespace snug::cli
