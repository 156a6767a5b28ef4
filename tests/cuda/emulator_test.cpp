// The emulator catches the mistakes that it is there to catch.

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/simt.h"
#include "cuda/rig.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

struct Words {
  uint32_t* at;
};

class Emulator : public testing::Test {
 protected:
  Launch launch_of(void (*kernel)(Words), uint32_t threads = 32, uint32_t blocks = 1) {
    return {Kernel<Words>(kernel, threads, 256), blocks, 1, Words{reinterpret_cast<uint32_t*>(buffer)}};
  }

  uint32_t word(size_t index) {
    device->download(pinned.data(), buffer, kBytes);
    device->set_mark(0);
    device->wait(0);
    return reinterpret_cast<const uint32_t*>(pinned.data())[index];
  }

  static constexpr uint64_t kBytes = 256;
  std::unique_ptr<Device> device = open_device(0);
  std::byte* buffer = device->allocate(std::array{kBytes})[0];
  std::span<std::byte> pinned = device->allocate_pinned(kBytes);
};

TEST_F(Emulator, StartsMemoryAsGarbageAndBoundsIt) {
  device->launch(
      launch_of([](Words words) { words.at[1] = *reinterpret_cast<uint32_t*>(shared_memory()) - 1; }));
  EXPECT_EQ(word(0), ~0U);
  EXPECT_EQ(word(1), ~0U - 1);
  EXPECT_EQ(device->memory().free_bytes, 4 * kGiB - kBytes);
  EXPECT_THROW(open_device(0)->allocate(std::array{4 * kGiB}), DeviceError);
}

TEST_F(Emulator, CopiesAsLateAsTheWaitsAllow) {
  pinned[0] = std::byte{1};
  device->upload(buffer, pinned.data(), 4);
  pinned[0] = std::byte{2};
  EXPECT_EQ(word(0) & 0xff, 2U);
}

TEST_F(Emulator, RunsBlocksAndWarpsOutOfOrder) {
  device->clear(buffer, kBytes);
  device->launch(launch_of(
      [](Words words) {
        if (lane_number() == 0) words.at[1 + atomic_add(words.at, 1)] = block_x() * 2 + warp_number();
      },
      64, 23));
  std::vector<uint32_t> order;
  while (order.size() < 46) order.push_back(word(1 + order.size()));
  EXPECT_FALSE(std::ranges::is_sorted(order, {}, [](uint32_t number) { return number / 2; }));
  size_t second_warps_first = 0;
  for (size_t block = 0; block < 23; ++block) second_warps_first += order[2 * block] % 2;
  EXPECT_TRUE(second_warps_first > 0 && second_warps_first < 23) << second_warps_first;
}

TEST_F(Emulator, StartsAKernelBeforeTheOneThatItOverlaps) {
  device->clear(buffer, kBytes);
  const Launch launches[] = {launch_of([](Words words) {
                               wait_for_previous_kernel();
                               words.at[0] = 7;
                             }),
                             launch_of([](Words words) {
                               const uint32_t too_early = words.at[0];
                               wait_for_previous_kernel();
                               words.at[1] = too_early;
                               words.at[2] = words.at[0];
                             })};
  device->replay(device->record(launches, true));
  EXPECT_EQ(word(1), 0U);
  EXPECT_EQ(word(2), 7U);
}

TEST_F(Emulator, EndsTheProgramForWhatWouldMisbehave) {
  const auto run = [&](void (*kernel)(Words), uint32_t threads) {
    device->replay(device->record(std::array{launch_of(kernel, threads)}, true));
    word(0);
  };
  EXPECT_DEATH(*static_cast<volatile std::byte*>(buffer) = std::byte{1}, "");
  EXPECT_DEATH(run([](Words /*words*/) {}, 32), "none of its blocks waits");
  EXPECT_DEATH(run([](Words /*words*/) { lane_number() < 16 ? sync_warp() : void(); }, 32),
               "a warp has diverged");
  EXPECT_DEATH(run([](Words /*words*/) { warp_number() == 0 ? sync_block() : void(); }, 64),
               "some threads have left");
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(run([](Words words) { words.at[kBytes / 4] = 0; }, 32), "use-after-poison");
#endif
  const Setting path("SNUG_CUDA_PATH", "75");
  device = open_device(0);
  buffer = device->allocate(std::array{kBytes})[0];
  pinned = device->allocate_pinned(kBytes);
  const auto needs_ampere = [](Words /*words*/) {
    float sums[4] = {};
    mma_bf16(sums, std::array<uint32_t, 4>().data(), 0, 0);
  };
  EXPECT_DEATH(run(needs_ampere, 32), "this generation lacks");
}

}  // namespace
}  // namespace snug::cuda
