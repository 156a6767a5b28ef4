#include "engine/scheduling/job.h"

#include <algorithm>

namespace snug {

Job::Job(JobOrder order, std::shared_ptr<void> reservation)
    : order_(std::move(order)),
      reservation_(std::move(reservation)),
      constraint_(order_.constraint ? order_.constraint->copy() : nullptr),
      answer_start_(order_.decoder_start ? 1 : order_.prompt.size()),
      first_top_(order_.scores_prompt ? 0 : answer_start_) {
  const size_t length = answer_start_ + order_.most_new_tokens;
  tokens_ = std::make_unique_for_overwrite<TokenId[]>(length);
  logprobs_ = std::make_unique_for_overwrite<float[]>(length);
  tops_ = std::make_unique_for_overwrite<Choice[]>((length - first_top_) * order_.top_count);
  std::copy_n(order_.decoder_start ? &*order_.decoder_start : order_.prompt.data(), answer_start_,
              tokens_.get());
}

uint64_t Job::bytes_for(const JobOrder& order) {
  const uint64_t length = order.prompt.size() + order.most_new_tokens;
  const uint64_t scored = order.scores_prompt ? length : order.most_new_tokens;
  return sizeof(Job) + (order.constraint ? order.constraint->bytes() : 0) +
         (order.prompt.size() + order.end_tokens.size()) * sizeof(TokenId) +
         order.biases.size() * sizeof(TokenBias) + (length + scored * order.top_count) * sizeof(Choice);
}

Job::Progress Job::progress() const {
  const uint64_t word = progress_.load(std::memory_order_acquire);
  return {static_cast<uint32_t>(word), static_cast<Ending>(word >> 32)};
}

void Job::publish(Progress progress) {
  if (progress.ending != Ending::none) ended_seconds = age.seconds();
  progress_.store(progress.new_tokens | static_cast<uint64_t>(progress.ending) << 32,
                  std::memory_order_release);
}

std::span<const uint64_t> Job::allowed_tokens() {
  return constraint_ ? constraint_->allowed_tokens() : std::span<const uint64_t>();
}

void Job::append(Choice choice, Ending ending) {
  if (constraint_ && ending != Ending::eos && !constraint_->advance(choice.token)) ending = Ending::stop;
  const uint32_t count = progress().new_tokens;
  if (count == 0) first_token_seconds = age.seconds();
  tokens_[answer_start_ + count] = choice.token;
  logprobs_[answer_start_ + count] = choice.logprob;
  publish({count + 1, ending});
}

void Job::end(Ending ending) { publish({progress().new_tokens, ending}); }

}  // namespace snug
