#include "encoding/integers.h"

#include <cstring>

namespace snug {
namespace {

template <typename Integer>
void decode(const std::byte* stored, size_t count, float* values) {
  for (size_t i = 0; i < count; ++i) {
    Integer number = 0;
    std::memcpy(&number, stored + i * sizeof(number), sizeof(number));
    values[i] = static_cast<float>(number);
  }
}

}  // namespace

const Encoding kI32 = {"i32", 32, decode<int32_t>};
const Encoding kI64 = {"i64", 64, decode<int64_t>};

}  // namespace snug
