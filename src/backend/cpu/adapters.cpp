#include "backend/cpu/executor.h"

namespace snug::cpu {

void Executor::run(const Adapt& /*action*/, const Operation& /*operation*/) {
  abort_on_bug("no model has adapters yet", __FILE__, __LINE__);
}

}  // namespace snug::cpu
