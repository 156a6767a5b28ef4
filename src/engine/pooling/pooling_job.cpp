#include "engine/pooling/pooling_job.h"

#include <algorithm>

#include "base/byte_size.h"

namespace snug {
namespace {

constexpr uint64_t kUsualResultBytes = 512 * kKiB;

size_t floats_for_each(std::span<const PoolingInput> inputs, uint32_t width, bool gives_tokens) {
  size_t rows = 1;
  for (const PoolingInput& input : inputs) rows = std::max(rows, gives_tokens ? input.tokens.size() : 1);
  return rows * width;
}

}  // namespace

uint64_t PoolingJob::result_bytes(std::span<const PoolingInput> inputs, uint32_t width, bool gives_tokens) {
  const uint64_t bytes = floats_for_each(inputs, width, gives_tokens) * sizeof(float);
  return bytes * std::min<uint64_t>(std::max<uint64_t>(kUsualResultBytes / bytes, 1), inputs.size());
}

PoolingJob::PoolingJob(std::vector<PoolingInput> inputs, uint32_t width, bool gives_tokens,
                       std::shared_ptr<void> reservation)
    : inputs_(std::move(inputs)),
      width_(width),
      gives_tokens_(gives_tokens),
      result_floats_(floats_for_each(inputs_, width, gives_tokens)),
      results_(result_bytes(inputs_, width, gives_tokens) / sizeof(float)),
      reservation_(std::move(reservation)) {}

std::span<float> PoolingJob::result(size_t index) {
  return std::span(results_).subspan(index % room() * result_floats_,
                                     width_ * (gives_tokens_ ? inputs_[index].tokens.size() : 1));
}

void PoolingJob::fail(const std::string& message, bool with_pass) {
  if (is_over()) return;
  failure_ = message;
  failed_with_pass_ = with_pass;
  has_failed_ = true;
}

}  // namespace snug
