#include "engine/scheduling/job.h"

#include <algorithm>

#include "engine/scheduling/beam_search.h"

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
         (order.prompt.size() + order.end_tokens.size() + order.shown_tokens.size()) * sizeof(TokenId) +
         order.biases.size() * sizeof(TokenBias) + order.images.size() * sizeof(PromptImage) +
         (length + scored * order.top_count) * sizeof(Choice) +
         (order.beams.count > 1 ? BeamSearch::bytes_for_each_beam(order) : 0);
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

Ending Job::ending_at(TokenId token) {
  if (std::ranges::count(order_.end_tokens, token) > 0) return Ending::eos;
  const size_t position = answer_start_ + made_;
  tokens_[position] = token;
  if (order_.ends_with_stop && order_.ends_with_stop(tokens_before(position + 1), answer_start_))
    return Ending::stop;
  return made_ + 1 == order_.most_new_tokens ? Ending::length : Ending::none;
}

void Job::push(Choice choice) {
  if (first_token_seconds == 0) first_token_seconds = age.seconds();
  tokens_[answer_start_ + made_] = choice.token;
  logprobs_[answer_start_ + made_] = choice.logprob;
  ++made_;
}

void Job::append(Choice choice, Ending ending) {
  if (constraint_ && ending != Ending::eos && !constraint_->advance(choice.token)) ending = Ending::stop;
  push(choice);
  publish({made_, ending});
}

void Job::end(Ending ending) { publish({progress().new_tokens, ending}); }

void Job::fail(const std::string& message, ErrorKind kind) {
  failure = message;
  failure_kind = kind;
  end(Ending::failed);
}

void Job::take_answer_of(const Job& other, size_t common_tokens) {
  made_ = static_cast<uint32_t>(common_tokens);
  while (made_ < other.made_) push(other.choice_at(answer_start_ + made_));
}

void Job::end_with(std::span<const Choice> answer, Ending ending) {
  made_ = 0;
  for (const Choice choice : answer) push(choice);
  publish({made_, ending});
}

}  // namespace snug
