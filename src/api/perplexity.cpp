#include "api/perplexity.h"

#include <algorithm>
#include <cmath>

#include "api/generator.h"
#include "base/error.h"

namespace snug {
namespace {

// With fewer, nothing lies after the middle one.
constexpr size_t kFewestWindowTokens = 3;

class WindowScorer {
 public:
  explicit WindowScorer(Model& model) : generator_(model) {}

  void score(const std::vector<TokenId>& window) {
    const auto first = static_cast<uint32_t>(window.size() / 2 + 1);
    const auto job =
        std::make_shared<Job>(JobOrder{.prompt = window, .scores_prompt = true, .first_scored = first});
    generator_.finish({job});
    for (size_t position = first; position < window.size(); ++position)
      add(-job->choice_at(position).logprob);
    ++result_.windows;
    result_.window_tokens = static_cast<uint32_t>(window.size());
  }

  [[nodiscard]] uint64_t windows() const { return result_.windows; }

  [[nodiscard]] Perplexity result() const {
    const auto count = static_cast<double>(result_.scored_tokens);
    const double mean = loss_sum_ / count;
    const double variance = std::max(square_sum_ / count - mean * mean, 0.0);
    Perplexity result = result_;
    result.value = std::exp(mean);
    result.standard_error = result.value * std::sqrt(variance / std::max(count - 1, 1.0));
    return result;
  }

 private:
  void add(double loss) {
    if (!std::isfinite(loss)) fail("the model gave logits that are not finite. Its weights may be damaged.");
    loss_sum_ += loss;
    square_sum_ += loss * loss;
    ++result_.scored_tokens;
  }

  Generator generator_;
  Perplexity result_;
  double loss_sum_ = 0;
  double square_sum_ = 0;
};

}  // namespace

Perplexity measure_perplexity(Model& model, TokenReader& text, std::optional<uint32_t> most_windows,
                              Reporter& reporter) {
  if (model.context_tokens() < kFewestWindowTokens)
    refuse("--context is {}, which leaves no token to score. Pass more.", model.context_tokens());
  const Tokenizer& tokenizer = model.encoder().tokenizer();
  const std::vector<TokenId>& start = tokenizer.start_tokens();
  WindowScorer scorer(model);
  std::vector<TokenId> window;
  window.reserve(model.context_tokens());
  const auto score_window = [&] {
    std::copy_n(start.begin(), std::min(start.size(), window.size()), window.begin());
    if (const TokenId highest = std::ranges::max(window); highest >= model.description().vocabulary_size) {
      refuse(
          "{}: the text holds the token id {}, which is beyond the model's vocabulary. Check that the "
          "tokenizer belongs to this model.",
          text.path(), highest);
    }
    scorer.score(window);
    window.clear();
  };
  const auto wants_more = [&] { return !most_windows || scorer.windows() < *most_windows; };
  const auto take = [&](const std::vector<TokenId>& tokens) {
    for (auto token = tokens.begin(); token != tokens.end() && wants_more(); ++token) {
      window.push_back(*token);
      if (window.size() < model.context_tokens()) continue;
      score_window();
      const Perplexity so_far = scorer.result();
      reporter.note(fmt::format("window {}: {:.4f} so far", so_far.windows, so_far.value));
    }
    return !tokens.empty() && wants_more();
  };

  take(start);
  while (take(text.next(tokenizer))) {
  }
  if (scorer.windows() == 0) {
    if (window.size() < kFewestWindowTokens)
      refuse("{}: the text has {} tokens, which is too few to score. Give a longer one.", text.path(),
             window.size());
    reporter.warn(fmt::format("{}: its {} tokens do not fill one window of {}, so the figure is rough.",
                              text.path(), window.size(), model.context_tokens()));
    score_window();
  }
  return scorer.result();
}

}  // namespace snug
