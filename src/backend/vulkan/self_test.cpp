#include "backend/vulkan/self_test.h"

#include "backend/vulkan/precision.h"
#include "backend/vulkan/tape.h"
#include "base/byte_size.h"
#include "encoding/encoding.h"

namespace snug::gpu {
namespace {

// Large enough for the kernels that long prompts use, and no multiple of their tiles.
constexpr size_t kOutputs = 160;
constexpr size_t kInputs = 96;
constexpr size_t kRows = 72;

// Small whole numbers, whose sums are exact even in f16.
float entry(size_t row, size_t column) {
  return static_cast<float>((row * 131 + column * column * 17 + row * column) % 7) - 3;
}

}  // namespace

bool multiplies_wrongly(ggml_backend_dev_t device, GpuApi api) {
  Memory memory(device, 64 * kKiB);
  const Address matrix = memory.reserve(Memory::Use::weights, kOutputs * kInputs * sizeof(uint16_t));
  const Address x = memory.reserve(Memory::Use::scratch, kRows * kInputs * sizeof(float));
  const Address result = memory.reserve(Memory::Use::scratch, kRows * kOutputs * sizeof(float));
  if (!memory.allocate(64 * kKiB, false)) return false;
  memory.write_rows(matrix, kOutputs, kInputs * sizeof(uint16_t), [](size_t row, std::byte* to) {
    for (size_t i = 0; i < kInputs; ++i) reinterpret_cast<uint16_t*>(to)[i] = round_to_f16(entry(row, i));
  });
  memory.write_rows(x, kRows, kInputs * sizeof(float), [](size_t row, std::byte* to) {
    for (size_t i = 0; i < kInputs; ++i) reinterpret_cast<float*>(to)[i] = entry(kOutputs + row, i);
  });

  Tape tape(device, memory);
  ggml_tensor* const product = ggml_mul_mat(tape.context(), tape.at(matrix, GGML_TYPE_F16, kInputs, kOutputs),
                                            tape.at(x, GGML_TYPE_F32, kInputs, kRows));
  if (api != GpuApi::cuda) sum_in_f32(product);  // As a model's are.
  tape.record(product, result);
  tape.submit();
  tape.wait();

  memory.read_staged(result, kRows * kOutputs * sizeof(float));
  const auto* sum = reinterpret_cast<const float*>(memory.staging().data());
  for (size_t row = 0; row < kRows; ++row) {
    for (size_t output = 0; output < kOutputs; ++output) {
      float expected = 0;
      for (size_t i = 0; i < kInputs; ++i) expected += entry(output, i) * entry(kOutputs + row, i);
      if (*sum++ != expected) return true;
    }
  }
  return false;
}

}  // namespace snug::gpu
