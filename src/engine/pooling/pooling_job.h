#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"

namespace snug {

// A text, or a pair, as a pooling model reads it.
struct PoolingInput {
  std::vector<TokenId> tokens;
  uint32_t second_text_start = UINT32_MAX;
  uint32_t first_pooled = 0;  // The tokens before it are a prompt that is left out.
};

// One request's inputs, and room for a few of their results, which are made in order. The engine's thread
// writes it, and one other reads it. The engine passes over a job whose reader has fallen behind.
class PoolingJob {
 public:
  // A result has `width` numbers or, with `gives_tokens`, each token's hidden state of that width.
  PoolingJob(std::vector<PoolingInput> inputs, uint32_t width, bool gives_tokens,
             std::shared_ptr<void> reservation = nullptr);
  // What one would hold, beside its inputs.
  static uint64_t result_bytes(std::span<const PoolingInput> inputs, uint32_t width, bool gives_tokens);

  [[nodiscard]] std::span<const PoolingInput> inputs() const { return inputs_; }
  [[nodiscard]] bool gives_tokens() const { return gives_tokens_; }
  // How many results can wait to be read.
  [[nodiscard]] size_t room() const { return results_.size() / result_floats_; }

  // For the reader.
  [[nodiscard]] size_t finished() const { return finished_; }
  [[nodiscard]] std::span<float> result(size_t index);
  void release_before(size_t index) { released_ = index; }
  void cancel() { is_cancelled_ = true; }
  // Null unless it has failed.
  [[nodiscard]] const std::string* failure() const { return has_failed_ ? &failure_ : nullptr; }
  // After a failure: whether that was through no fault of its own.
  [[nodiscard]] bool failed_with_pass() const { return failed_with_pass_; }

  // For the engine.
  [[nodiscard]] bool is_over() const { return is_cancelled_ || has_failed_ || finished_ == inputs_.size(); }
  [[nodiscard]] bool can_start_next() const {
    return !is_over() && started < inputs_.size() && started < released_ + room();
  }
  void finish_next() { ++finished_; }
  void fail(const std::string& message, bool with_pass = false);
  size_t started = 0;

 private:
  std::vector<PoolingInput> inputs_;
  uint32_t width_;
  bool gives_tokens_;
  size_t result_floats_;
  std::vector<float> results_;
  std::shared_ptr<void> reservation_;
  std::string failure_;
  bool failed_with_pass_ = false;
  std::atomic<size_t> finished_ = 0;
  std::atomic<size_t> released_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace snug
