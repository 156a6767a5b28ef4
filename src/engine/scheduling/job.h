#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/query.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/sampling/constraint.h"
#include "engine/sampling/token_rules.h"
#include "graph/image.h"
#include "graph/weight.h"

namespace snug {

enum class Ending : uint8_t { none, length, eos, stop, cancelled, failed };

// Beam search, as transformers has it.
struct Beams {
  // Once there are `count` whole answers: stop; go on while a beam beats the worst of them; or while one
  // could.
  enum class Stopping : uint8_t { early, if_behind, if_hopeless };

  uint32_t count = 1;  // 1 is no search.
  uint32_t results = 1;
  double length_penalty = 1;
  Stopping stopping = Stopping::if_behind;
};

// One sequence to continue. A search is a job for each beam, all with the same order.
struct JobOrder {
  std::vector<TokenId> prompt;
  std::optional<TokenId> decoder_start;  // For a model with an encoder, which then reads the prompt.
  uint32_t most_new_tokens = 0;
  uint32_t least_new_tokens = 0;
  Sampling sampling;
  Penalties penalties;
  std::vector<TokenBias> biases;
  std::vector<TokenId> end_tokens;
  // Sees each new token but an ending one, in order, on the engine's thread. May be empty.
  std::function<bool(TokenId)> completes_stop;
  std::shared_ptr<const Constraint> constraint;  // As it stands before the answer. May be null.
  uint32_t top_count = 0;                        // How many of the likeliest tokens to record at each step.
  bool scores_prompt = false;                    // Record them, and log-probabilities, for the prompt too,
  uint32_t first_scored = 1;                     // from this position on.
  std::vector<TokenId> shown_tokens;             // If there are any, they take the likeliest tokens' place.
  std::shared_ptr<const TokenRules> rules;       // May be null.
  // Like completes_stop, but keeps nothing, so it serves beams too. Gets all the tokens, and where the answer
  // starts. May be empty.
  std::function<bool(std::span<const TokenId>, size_t)> ends_with_stop;
  uint32_t stopless_tokens = 0;     // Stop strings are looked for only in the text after so many.
  Beams beams;                      // Not together with completes_stop, a constraint or top_count.
  uint64_t cache_salt = 0;          // See Sequence::set_salt().
  std::vector<PromptImage> images;  // In order. None has more tokens than the plan's image_tokens.
  AdapterId adapter = 0;
};

// An order and its results, in a few bytes a token that are all reserved at the start. The engine's thread
// writes it, and any other may read as far as progress() says.
class Job {
 public:
  struct Progress {
    uint32_t new_tokens = 0;
    Ending ending = Ending::none;
  };

  // `reservation` lives as long as the job.
  explicit Job(JobOrder order, std::shared_ptr<void> reservation = nullptr);
  // A bound on what it holds.
  static uint64_t bytes_for(const JobOrder& order);

  [[nodiscard]] const JobOrder& order() const { return order_; }
  [[nodiscard]] Progress progress() const;
  void cancel() { is_cancelled_ = true; }
  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }

  // Positions count from the start of the decoder's input, of which this much was given.
  [[nodiscard]] size_t answer_start() const { return answer_start_; }
  [[nodiscard]] std::span<const TokenId> tokens_before(size_t end) const { return {tokens_.get(), end}; }
  // A prompt's scored positions are there once anything else is.
  [[nodiscard]] Choice choice_at(size_t position) const { return {tokens_[position], logprobs_[position]}; }
  [[nodiscard]] std::span<Choice> top_at(size_t position) const {
    return {tops_.get() + (position - first_top_) * order_.top_count, order_.top_count};
  }

  // For the engine.
  // Room for the whole answer. Nobody else reads beyond progress(), so guesses may lie there.
  [[nodiscard]] std::span<TokenId> all_tokens() {
    return {tokens_.get(), answer_start_ + order_.most_new_tokens};
  }
  // The prompt and the answer so far. A beam's is not published until its search ends.
  [[nodiscard]] std::span<const TokenId> known() const { return tokens_before(answer_start_ + made_); }
  [[nodiscard]] uint32_t made() const { return made_; }
  [[nodiscard]] bool has_ended() const { return progress().ending != Ending::none; }
  // What would end the answer with this token next, a constraint and completes_stop aside.
  [[nodiscard]] Ending ending_at(TokenId token);
  void score(size_t position, float logprob) { logprobs_[position] = logprob; }
  // For Steering. Throws if the answer can go no further.
  [[nodiscard]] std::span<const uint64_t> allowed_tokens();
  [[nodiscard]] bool is_constrained() const { return constraint_ != nullptr; }
  void append(Choice choice, Ending ending);
  void end(Ending ending);
  void fail(const std::string& message, ErrorKind kind);
  // For a beam. Publishes nothing.
  void take_answer_of(const Job& other, size_t common_tokens);
  void push(Choice choice);
  // Replaces its answer, and publishes that.
  void end_with(std::span<const Choice> answer, Ending ending);

  // These are set before progress() shows an ending. Seconds count from the job's making.
  std::string failure;
  ErrorKind failure_kind = ErrorKind::failed;
  bool failed_with_pass = false;  // So through no fault of its own.
  uint32_t cached_tokens = 0;
  double started_seconds = 0;
  double first_token_seconds = 0;
  double ended_seconds = 0;
  const Stopwatch age;

 private:
  void publish(Progress progress);

  JobOrder order_;
  std::shared_ptr<void> reservation_;
  std::unique_ptr<Constraint> constraint_;
  size_t answer_start_;
  size_t first_top_;
  uint32_t made_ = 0;
  std::unique_ptr<TokenId[]> tokens_;
  std::unique_ptr<float[]> logprobs_;
  std::unique_ptr<Choice[]> tops_;
  std::atomic<uint64_t> progress_ = 0;  // In one word, so that a last token is never seen without its ending.
  std::atomic<bool> is_cancelled_ = false;
};

using Jobs = std::vector<std::shared_ptr<Job>>;

}  // namespace snug
