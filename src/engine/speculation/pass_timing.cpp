#include "engine/speculation/pass_timing.h"

#include <algorithm>
#include <array>

#include "base/stopwatch.h"

namespace snug {
namespace {

// A sequence of zeros, which goes back to its prompt before each try.
class Trial {
 public:
  Trial(Runner& runner, uint32_t prompt_tokens, uint32_t more_tokens)
      : runner_(runner),
        prompt_tokens_(runner.model().has_encoder() ? 0 : prompt_tokens),
        tokens_(prompt_tokens + more_tokens),
        sequence_(runner.new_sequence()) {
    sequence_.aim_at(prompt_tokens_ + more_tokens);
    const Step whole{&sequence_, std::span(tokens_).first(prompt_tokens)};
    if (runner.model().has_encoder()) runner.encode({&whole, 1});
  }

  // The median.
  template <typename Work>
  double seconds_for(const Work& work) {
    std::array<double, 3> seconds{};
    for (double& one : seconds) {
      return_to_prompt();
      const Stopwatch stopwatch;
      work();
      one = stopwatch.seconds();
    }
    std::ranges::sort(seconds);
    return seconds[1];
  }

  [[nodiscard]] Step step(uint32_t rows) { return {&sequence_, std::span(tokens_).first(rows), rows}; }
  [[nodiscard]] Query query(Query::Kind kind) const {
    return {kind, std::span(tokens_).first(prompt_tokens_ + 1)};
  }

 private:
  void return_to_prompt() {
    sequence_.roll_back_to(std::min(prompt_tokens_, sequence_.tokens().size()));
    while (sequence_.tokens().size() < prompt_tokens_) {
      const size_t rows =
          std::min<size_t>(prompt_tokens_ - sequence_.tokens().size(), runner_.plan().pass_rows);
      const Step chunk{&sequence_, std::span(tokens_).first(rows), 1};
      // Only a result shows that a GPU has finished.
      runner_.result(runner_.forward({&chunk, 1}), 0, query(Query::Kind::guess));
    }
  }

  Runner& runner_;
  size_t prompt_tokens_;  // That the decoder sees.
  std::vector<TokenId> tokens_;
  Sequence sequence_;
};

}  // namespace

double time_draft_pass(Runner& runner, Part part, uint32_t prompt_tokens, uint32_t guesses) {
  Trial trial(runner, prompt_tokens, guesses);
  const Query query = trial.query(Query::Kind::guess);
  const bool runs_ahead = runner.can_run_ahead(part);
  const auto run = [&] {
    for (uint32_t guess = 0; guess < guesses; ++guess) {
      Step step = trial.step(1);
      if (runs_ahead && guess > 0) step.chosen_by = 0;
      const PassId pass = runner.forward({&step, 1}, {&query, 1}, part);
      if (step.chosen_by) runner.result(pass - 1, 0, query);
      if (!runs_ahead || guess + 1 == guesses) runner.result(pass, 0, query);
    }
  };
  return trial.seconds_for(run) / guesses;
}

double time_check_pass(Runner& runner, uint32_t prompt_tokens, uint32_t guesses) {
  Trial trial(runner, prompt_tokens, guesses + 1);
  const std::vector<Query> queries(guesses + 1, trial.query(Query::Kind::choice));
  return trial.seconds_for([&] {
    const Step step = trial.step(guesses + 1);
    const PassId pass = runner.forward({&step, 1}, queries);
    for (size_t row = 0; row < queries.size(); ++row) runner.result(pass, row, queries[row]);
  });
}

}  // namespace snug
