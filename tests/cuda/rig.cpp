#include "cuda/rig.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "backend/cuda/driver.h"
#include "engine/pass_script.h"

namespace snug::cuda {

Setting::Setting(const char* name, const std::string& value) : name_(name) { setenv(name, value.c_str(), 1); }

Setting::~Setting() { unsetenv(name_); }

ModelPlan plan_for_shares(const TinyModel& tiny, const Workload& workload, const std::vector<double>& shares,
                          Packable packable) {
  const ModelDescription& model = tiny.description;
  PlanRequest request{.models = {{&model, workload}},
                      .gpus = {.gpus = {{kGiB, GpuApi::cuda, GpuKind::software}},
                               .costs = std::make_shared<Table>(std::move(packable)),
                               .holds_copy = std::ranges::any_of(model.weights, &Weight::is_copy)}};
  request.gpus.swap_bytes = 0;
  const GpuShare whole = make_plan(request, kGiB)->models[0].gpu.gpus[0];
  const auto held_bytes = static_cast<double>(whole.weight_bytes + whole.state_bytes);
  // Without the room that is only there because the budget has it.
  GpuPlan bare = make_plan(request, kGiB)->models[0].gpu;
  bare.gpus[0].budget_bytes = 0;
  bare.costs->settle_buffers(model, bare);
  request.gpus.gpus.clear();
  request.gpus.overflow = Overflow::cpu;
  for (const double share : shares)
    request.gpus.gpus.push_back({bare.gpus[0].scratch_bytes + static_cast<uint64_t>(share * held_bytes),
                                 GpuApi::cuda, GpuKind::software});
  return make_plan(request, kGiB)->models[0];
}

Rig::Rig(const TinyModel& tiny, const Workload& workload, const std::vector<double>& shares,
         Packable packable)
    : Rig(tiny, plan_for_shares(tiny, workload, shares, std::move(packable))) {}

Rig::Rig(const TinyModel& tiny, ModelPlan model_plan) : plan(std::move(model_plan)) {
  const ModelDescription& model = tiny.description;
  const Programs programs(model, plan.gpu);
  gpus.resize(plan.gpu.gpus.size());
  for (Site site = 0; site < std::ssize(gpus); ++site) {
    if (!plan.gpu.gpus[site].is_used()) continue;
    gpus[site] =
        owned.emplace_back(driver().make_accelerator({.name = "the tests'"}, model, plan.gpu, site)).get();
    if (gpus[site] == nullptr) throw std::runtime_error("there is no GPU");
    gpus[site]->prepare(programs);
    if (!gpus[site]->allocate() || !gpus[site]->rehearse()) throw std::runtime_error("the GPU is full");
  }
}

cpu::Device& host() {
  static cpu::Device device(*cpu::usable_kernels().back(), 1);
  return device;
}

std::vector<float> logits_after(TinyModel& tiny, const ModelPlan& plan,
                                std::span<gpu::Accelerator* const> gpus, std::span<const TokenId> tokens,
                                size_t chunk, size_t last_count) {
  Reporter silent;
  Runner runner(tiny.description, plan, tiny.open(), host(), silent, gpus);
  Sequence sequence = runner.new_sequence();
  const Step prompt{&sequence, tokens};
  if (tiny.description.has_encoder()) runner.encode({&prompt, 1});
  std::vector<float> all;
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    end = std::min(first + chunk, tokens.size());
    const size_t rows = end - std::min(end, std::max(first, tokens.size() - last_count));
    const Step step{&sequence, tokens.subspan(first, end - first), static_cast<uint32_t>(rows)};
    const PassId pass = runner.forward({&step, 1});
    for (size_t row = 0; row < rows; ++row)
      std::ranges::copy(logits_of(runner, pass, row), std::back_inserter(all));
  }
  return all;
}

float largest_difference(std::span<const float> found, std::span<const float> expected) {
  float largest = found.size() == expected.size() && !found.empty() ? 0 : INFINITY;
  for (size_t i = 0; i < std::min(found.size(), expected.size()); ++i)
    largest = std::isnan(found[i]) ? INFINITY : std::max(largest, std::abs(found[i] - expected[i]));
  return largest;
}

void expect_agreement_in_every_placement(TinyModel& tiny, const Rig& one, float tolerance) {
  const std::vector<float> expected = play(tiny, tiny.plan(100, kScriptWorkload), {});
  const std::vector<float> found = play(tiny, one.plan, one.gpus);
  EXPECT_LE(largest_difference(found, expected), tolerance);

  const Rig three(tiny, kScriptWorkload, {0.6, 0.6, 0.6});
  ASSERT_GE(three.owned.size(), 2U);
  ASSERT_FALSE(three.plan.gpu.overflows(tiny.description));
  EXPECT_EQ(largest_difference(play(tiny, three.plan, three.gpus), found), 0);

  const Rig beside_ram(tiny, kScriptWorkload, {0.6});
  ASSERT_TRUE(beside_ram.plan.gpu.is_used() && beside_ram.plan.gpu.overflows(tiny.description));
  EXPECT_LE(largest_difference(play(tiny, beside_ram.plan, beside_ram.gpus), expected), tolerance);
}

}  // namespace snug::cuda
