#pragma once

#include <string>

#include "base/reporter.h"
#include "explain/reading/facts.h"

namespace snug::explain {

// Reads a saved or piped log from `descriptor`, which stays the caller's. Errors name `source`. A damaged
// archive ends early, with a warning, since a log that was cut short is still worth reading.
LogFacts read_log(int descriptor, const std::string& source, Reporter& reporter);

}  // namespace snug::explain
