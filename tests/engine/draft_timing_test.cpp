// How much the speculator drafts, by a clock that only passes move.

#include "engine/scheduler_bench.h"
#include "support/support.h"

namespace snug {
namespace {

constexpr std::string_view kShape =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 16, "intermediate_size": 16, "vocab_size": 400,
       "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1)";
constexpr uint32_t kNewTokens = 160;

// What passes really take, in passes of one row.
struct Times {
  double row = 0;
  double draft = 0;
  double draft_row = 0;
  double stall = 0;  // In the draft's first pass.
};

// A server whose plan believes that rows are nearly free, and that the draft takes a third of a pass.
class Simulation {
 public:
  Simulation(Times times, bool is_good_draft, bool guesses)
      : times_(times),
        other_(model_.description, is_good_draft ? kShape.size() : 1),
        plan_(model_.plan(100, Bench::workload_of(8, 8 * (kNewTokens + 16), kNewTokens + 1, true))),
        runner_(model_.description, plan_, model_.open(), device_, silent_),
        draft_(other_.description, plan_, other_.open(), device_, silent_),
        speculator_(runner_, {.check_cost = {1, 0.005},
                              .draft_runner = &draft_,
                              .draft_cost = {0.33, times.draft_row},
                              .now_seconds = [this] { return now(); }}),
        scheduler_(runner_, {.concurrency = 8}, guesses ? &speculator_ : nullptr) {}

  // How long so many clients wait, who come together.
  double serve(uint32_t clients) {
    const double start = now();
    for (uint32_t client = 0; client < clients; ++client) {
      const auto job = std::make_shared<Job>(
          JobOrder{.prompt = {++requests_}, .most_new_tokens = kNewTokens, .penalties = {.presence = 20}});
      scheduler_.add({&job, 1});
    }
    while (!scheduler_.is_idle()) scheduler_.step();
    return now() - start;
  }

  [[nodiscard]] uint64_t draft_passes() const { return draft_.last_pass(); }

 private:
  [[nodiscard]] double now() const {
    return static_cast<double>(runner_.last_pass()) * (1 - times_.row) +
           static_cast<double>(runner_.row_count()) * times_.row +
           static_cast<double>(draft_.last_pass()) * times_.draft +
           static_cast<double>(draft_.row_count()) * times_.draft_row +
           (draft_.last_pass() > 0 ? times_.stall : 0);
  }

  Times times_;
  TinyModel model_{kShape};
  TinyModel other_;
  cpu::Device device_{*cpu::usable_kernels().back(), 1};
  Reporter silent_;
  ModelPlan plan_;
  Runner runner_;
  Runner draft_;
  Speculator speculator_;
  Scheduler scheduler_;
  TokenId requests_ = 0;
};

TEST(DraftTiming, NeverCostsMoreThanFivePercent) {
  for (const Times times : {Times{0.005, 0.33}, {0.005, 0.95}, {0.005, 1.5}, {0.5, 0.6}, {1, 0.1}}) {
    for (const bool is_good_draft : {false, true}) {
      SCOPED_TRACE(fmt::format("row {}, draft {}, good: {}", times.row, times.draft, is_good_draft));
      Simulation guessing(times, is_good_draft, true);
      Simulation plain(times, is_good_draft, false);
      for (const uint32_t clients : {1, 1, 3})
        EXPECT_LE(guessing.serve(clients), 1.05 * plain.serve(clients)) << clients;
    }
  }
}

TEST(DraftTiming, RecoversFromAStallInTheFirstDraft) {
  const Times times{.row = 0.005, .draft = 0.2, .stall = 10};
  Simulation guessing(times, true, true);
  for (int request = 0; request < 6; ++request) guessing.serve(1);
  EXPECT_LT(guessing.serve(1), 0.8 * Simulation(times, true, false).serve(1));
}

TEST(DraftTiming, DraftsForALoneClientAndBacksOffForACrowd) {
  // For one client a token takes 1 and a guess 0.55. For each of eight, they take 0.39 and 0.44.
  const Times times{0.3, 0.13, 0.12};
  Simulation guessing(times, true, true);
  Simulation plain(times, true, false);
  EXPECT_LT(guessing.serve(1), 0.8 * plain.serve(1));
  const uint64_t before_crowd = guessing.draft_passes();
  EXPECT_LE(guessing.serve(8), 1.05 * plain.serve(8));
  EXPECT_LT(guessing.draft_passes() - before_crowd, kNewTokens / 4);
  EXPECT_LT(guessing.serve(1), 0.8 * plain.serve(1)) << "and takes it up again";
}

}  // namespace
}  // namespace snug
