#include "api/planning/self_test.h"

#include "backend/cuda/driver.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

TEST(SelfTest, PassesAsARealGpuTakesIt) {
  EXPECT_EQ(run_self_test(driver(), {.name = "the tests'"}, SelfTest::deep), "");
}

}  // namespace
}  // namespace snug::cuda
