#include "api/planning/self_test_cases.h"

namespace snug {

std::vector<SelfTestCase> state_cases() { return {}; }

}  // namespace snug
