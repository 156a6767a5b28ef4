#include "backend/survey.h"

#include <gmock/gmock.h>

namespace snug::gpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Vulkan lists them in an order of its own.
class Survey : public testing::Test {
 protected:
  [[nodiscard]] std::vector<std::string> usable(const std::optional<std::string>& visible,
                                                bool allows_software = false) const {
    std::vector<std::string> names;
    for (const SurveyedGpu& gpu : survey(present, driver, visible, allows_software)) {
      if (gpu.is_usable()) names.push_back(gpu.name);
    }
    return names;
  }

  std::vector<PresentGpu> present = {{"Intel GPU", "0000:00:02.0"},
                                     {"T4", "0000:1b:00.0", "GPU-aaaa-1", true, true, 6e9},
                                     {"A10G", "0000:1c:00.0", "GPU-bbbb-2", true}};
  DriverReport driver{{{"Iris", GpuApi::vulkan, GpuKind::integrated, 8, 8, "0000:00:02.0"},
                       {"A10G", GpuApi::vulkan, GpuKind::discrete, 24, 20, "0000:1c:00.0"},
                       {"T4", GpuApi::vulkan, GpuKind::discrete, 16, 16, "0000:1b:00.0"},
                       {"llvmpipe", GpuApi::vulkan, GpuKind::software, 8, 8}},
                      0,
                      "the driver does not list it"};
};

TEST_F(Survey, CountsCudasContextAsLargeAsItMayBe) {
  const auto free_and_planned_mib = [&](uint64_t taken_mib) {
    driver.gpus = {{"H100", GpuApi::cuda, GpuKind::discrete, 81079 * kMiB, (81079 - taken_mib) * kMiB}};
    const SurveyedGpu gpu = survey({}, driver, {}, false)[0];
    return std::vector{gpu.found->free_bytes / kMiB, *gpu.found->context_bytes / kMiB};
  };
  EXPECT_THAT(free_and_planned_mib(527), ElementsAre(81079, 527));
  EXPECT_THAT(free_and_planned_mib(100), ElementsAre(81079, 100));
  // Beside another process, what is left after the context is still what the driver said.
  EXPECT_THAT(free_and_planned_mib(80079), ElementsAre(1000 + 768, 768));
}

TEST_F(Survey, PutsIntegratedGpusLastAndBarsSoftware) {
  EXPECT_THAT(usable({}), ElementsAre("A10G", "T4", "Iris"));
  EXPECT_THAT(usable({}, true), ElementsAre("A10G", "T4", "llvmpipe", "Iris"));
  const std::vector<SurveyedGpu> all = survey(present, driver, {}, false);
  ASSERT_EQ(all.size(), 4U);
  EXPECT_EQ(all[1].link_bytes_per_second, 6e9);
  EXPECT_THAT(all[3].why_unusable, HasSubstr("--device gpu"));
}

TEST_F(Survey, ReadsCudaVisibleDevicesAsCudaDoes) {
  EXPECT_THAT(usable("0"), ElementsAre("T4"));
  EXPECT_THAT(usable("1, 0"), ElementsAre("A10G", "T4"));
  EXPECT_THAT(usable("GPU-bb"), ElementsAre("A10G"));
  EXPECT_THAT(usable("1,7,0"), ElementsAre("A10G"));
  EXPECT_THAT(usable("0,0"), ElementsAre("T4"));
  for (const char* const none : {"", "-1", "none", "GPU-cc"}) EXPECT_THAT(usable(none), IsEmpty()) << none;
  EXPECT_THAT(survey(present, driver, "0", false)[1].why_unusable, HasSubstr("CUDA_VISIBLE_DEVICES"));
}

TEST_F(Survey, LeavesThatVariableToCuda) {
  driver.gpus = {{"A10G", GpuApi::cuda, GpuKind::discrete, 24, 20, "0000:1c:00.0"}};
  EXPECT_THAT(usable("1"), ElementsAre("A10G"));
}

TEST_F(Survey, SaysWhyAGpuThatIsPresentCannotBeUsed) {
  driver.gpus.clear();
  present[2].has_driver = false;
  const std::vector<SurveyedGpu> all = survey(present, driver, {}, true);
  ASSERT_EQ(all.size(), 3U);
  EXPECT_EQ(all[1].why_unusable, "the driver does not list it");
  EXPECT_THAT(all[2].why_unusable, HasSubstr("no kernel driver"));
}

TEST_F(Survey, ListsAGpuWithNoAddressOnce) {
  present = {{"GPU of the Windows host"}};
  driver.gpus = {driver.gpus[1]};
  EXPECT_EQ(survey(present, driver, {}, false).size(), 1U);
}

}  // namespace
}  // namespace snug::gpu
