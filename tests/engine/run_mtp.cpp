// Drives a checkpoint's multi-token prediction layer for the end-to-end tests: run_mtp MODEL PASSES
// PASSES is JSON such as [{"true": [1, 2]}, {"draft": [3, 4]}]. A draft's tokens go through one at a time,
// each printing a line of logits, and are then taken back.

#include <cstdio>

#include "api/opening/opened_model.h"
#include "base/error.h"
#include "base/uncached_file.h"
#include "engine/runner.h"
#include "graph/mtp.h"

namespace snug {
namespace {

void run_draft(Runner& runner, Sequence& sequence, std::span<const TokenId> tokens) {
  const size_t seen = sequence.tokens().size();
  SNUG_CHECK(sequence.keep_state_at(seen));
  for (const TokenId& token : tokens) {
    const Step step{&sequence, {&token, 1}, 1};
    const std::span<float> logits =
        runner.result(runner.forward({&step, 1}, {}, Part::draft), 0, {Query::Kind::values}).values;
    std::puts(Json(Json::Array(logits.begin(), logits.end())).dump().c_str());
  }
  sequence.roll_back_to(seen);
}

void play(const std::string& name, const Json& passes) {
  Reporter silent;
  ModelOptions options{.model = name};
  const OpenedModel opened(options, silent, [](const ModelDescription& /*model*/, uint64_t /*bytes*/) {});
  if (!can_draft_with_mtp(opened.description)) refuse("{} has no such layer.", name);
  const ModelDescription model = with_mtp(opened.description);
  const Workload workload{.context_tokens = 200, .pass_rows = 48};
  const Plan plan = *make_plan({.models = {{&model, workload}}}, kGiB);
  WeightFiles files;
  for (const StampedPath& path : opened.files) files.push_back(std::make_unique<UncachedFile>(path));
  cpu::Device device(cpu::kernels_for_model(cpu::choose_kernels(), model), 1);
  Runner runner(model, plan.models[0], std::move(files), device, silent);
  Sequence sequence = runner.new_sequence();
  for (const Json& pass : passes.array()) {
    const auto& [kind, list] = pass.object().front();
    std::vector<TokenId> tokens;
    for (const Json& token : list.array()) tokens.push_back(static_cast<TokenId>(token.integer()));
    const Step step{&sequence, tokens};
    if (kind == "draft") {
      run_draft(runner, sequence, tokens);
    } else {
      runner.forward({&step, 1});
    }
  }
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  try {
    if (argc != 3) snug::refuse("Usage: run_mtp MODEL PASSES");
    snug::play(argv[1], snug::Json::parse(argv[2], "PASSES"));
  } catch (const snug::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
