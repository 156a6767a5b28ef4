#include "engine/pass_script.h"

#include "support/support.h"

namespace snug {

std::vector<float> play(TinyModel& tiny, const ModelPlan& plan, std::span<gpu::Accelerator* const> gpus) {
  cpu::Device device(*cpu::usable_kernels().back(), 2);
  Reporter silent;
  Runner runner(tiny.description, plan, tiny.open(), device, silent, gpus);
  Random random(4);
  Sequence first = runner.new_sequence();
  Sequence second = runner.new_sequence();
  Sequence third = runner.new_sequence();
  const std::vector<TokenId> tokens = tiny.random_tokens(64, random);
  const auto some = [&](size_t count) { return std::span(tokens).subspan(random.below(32), count); };
  std::vector<float> all;
  const auto forward = [&](std::initializer_list<Step> steps) {
    const PassId pass = runner.forward({steps.begin(), steps.size()});
    size_t row = 0;
    for (const Step& step : steps) {
      for (size_t i = 0; i < step.logit_rows; ++i, ++row)
        std::ranges::copy(logits_of(runner, pass, row), std::back_inserter(all));
    }
  };
  const bool has_encoder = tiny.description.has_encoder();
  if (has_encoder) runner.encode(std::vector<Step>{{&first, some(19)}, {&second, some(27)}});
  second.aim_at(plan.context_tokens);
  first.keep_state_near(30);
  second.keep_state_near(30);
  forward({{&first, some(13), 0, true}, {&second, some(16), 16}});
  forward({{&second, some(17), 0}, {&first, some(9), 0, true}});
  if (!has_encoder) {
    EXPECT_EQ(third.reuse_pages(first.tokens()), kPageTokens);
    forward({{&first, some(2), 1}, {&third, some(7), 7}});
  }
  forward({{&first, some(16), 16}, {&second, some(1), 1}});
  second.roll_back_to(21);
  forward({{&first, some(20), 1}});
  forward({{&second, some(1), 1}});
  // By now a window has given pages back, and another sequence gets them.
  forward({{&second, some(30), 2}, {&first, some(3), 3}});
  return all;
}

}  // namespace snug
