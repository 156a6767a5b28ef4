#include <algorithm>
#include <vector>

#include "api/generator.h"
#include "cli/commands.h"
#include "cli/expert_report.h"
#include "cli/reports.h"
#include "engine/speculation/pass_timing.h"
#include "plan/guess_forecast.h"

namespace snug::cli {
namespace {

// The speed of one phase, beside what each resource alone would allow.
struct Phase {
  struct Limit {
    const char* name;
    double seconds;
  };

  double tokens;
  double seconds;
  std::vector<Limit> limits;

  [[nodiscard]] const Limit& binding() const {
    return *std::ranges::max_element(limits, {}, &Limit::seconds);
  }

  [[nodiscard]] Json json() const {
    return Json::Object{{"tokens", static_cast<int64_t>(tokens)},
                        {"tokens_per_second", tokens / seconds},
                        {"bound_by", binding().name},
                        {"limit_tokens_per_second", tokens / binding().seconds}};
  }

  [[nodiscard]] std::string row(std::string_view name) const {
    std::string text = fmt::format("{:<8}{:>7}{:>10.2f}", name, tokens, tokens / seconds);
    for (const Limit& limit : limits) {
      text +=
          limit.seconds > 0 ? fmt::format("{:>12.2f}", tokens / limit.seconds) : fmt::format("{:>12}", "-");
    }
    return fmt::format("{}   {} ({:.0f}% of it)\n", text, binding().name, 100 * binding().seconds / seconds);
  }
};

// A pass that gives no logits skips the head, and so does every token of a prompt but the last.
Phase make_phase(const Model& model, const MachineLimits& limits, uint64_t tokens, uint64_t passes,
                 uint64_t logit_rows, double gpu_pass_seconds, double seconds) {
  const ModelDescription& description = model.description();
  const ModelPlan& plan = model.plan().models[0];
  double operations = 0;
  double bytes = 0;
  double streamed_bytes = 0;
  const auto rows = static_cast<uint32_t>(ceil_div(tokens, passes));
  const double miss_share = static_cast<double>(plan.uncached_expert_bytes) /
                            static_cast<double>(std::max<uint64_t>(plan.expert_bytes_on_disk, 1));
  for (WeightId id = 0; id < description.weights.size(); ++id) {
    const Weight& weight = description.weights[id];
    if (weight.role != WeightRole::matrix || weight.in_encoder || weight.is_copy || weight.in_mtp) continue;
    const bool is_head = !weight.mixture && description.makes_logits(id);
    const Placement& placement = plan.placements[id];
    const uint64_t streamed_lines = placement.line_count - placement.resident_lines();
    const double weights =
        static_cast<double>(placement.line_count) * (weight.input_major ? weight.outputs : weight.inputs);
    const double reads =
        static_cast<double>(is_head ? logit_rows : passes) * description.chance_of_use(weight, rows);
    operations +=
        2 * weights * static_cast<double>(is_head ? logit_rows : tokens) * description.chance_of_use(weight);
    bytes += static_cast<double>(cpu_costs::read_bytes(weight, placement)) * reads;
    streamed_bytes +=
        static_cast<double>(streamed_lines * weight.line_bytes()) * reads * (weight.mixture ? miss_share : 1);
  }
  if (rows >= plan.gpu.stream_from_rows) operations = 0;
  Phase phase{static_cast<double>(tokens),
              seconds,
              {{"ram", bytes / limits.bandwidths.ram_bytes_per_second},
               {"disk", streamed_bytes > 0 ? streamed_bytes / limits.bandwidths.disk_bytes_per_second : 0},
               {"arithmetic", operations / limits.flops}}};
  if (plan.gpu.is_used()) phase.limits.push_back({"gpu", static_cast<double>(passes) * gpu_pass_seconds});
  return phase;
}

struct DraftTimes {
  double bits;
  uint32_t guesses;
  double draft_seconds;
  double check_seconds;
};

// Of the size that the plan chose. These hold for any weights, whereas made-up ones say nothing of
// acceptance.
std::optional<DraftTimes> time_drafting(Model& model, uint32_t prompt_tokens) {
  const SpeculativePlan& planned = model.planned();
  if (!planned.has_draft()) return std::nullopt;
  Runner& runner = model.engine().runner();
  Runner* const other = model.engine().draft_runner();
  Runner& drafter = other != nullptr ? *other : runner;
  const uint32_t context = drafter.plan().context_tokens;
  const uint32_t guesses = std::min(std::max(planned.forecast.guesses, 1U), runner.plan().logit_rows - 1);
  if (guesses == 0 || guesses + 1 >= context) return std::nullopt;
  prompt_tokens = std::min(prompt_tokens, context - guesses - 1);
  return DraftTimes{
      planned.method == GuessMethod::self ? draft_bits(drafter.model())
                                          : drafter.model().main_encoding().bits,
      guesses,
      time_draft_pass(drafter, other != nullptr ? Part::decoder : Part::draft, prompt_tokens, guesses),
      time_check_pass(runner, prompt_tokens, guesses)};
}

Json with_times(const Json& counts, const std::optional<DraftTimes>& times) {
  if (!times) return counts;
  Json::Object report = counts.object();
  report.insert(report.end(), {{"draft_bits", times->bits},
                               {"draft_tokens", times->guesses},
                               {"draft_pass_seconds", times->draft_seconds},
                               {"verify_pass_seconds", times->check_seconds}});
  return report;
}

}  // namespace

void execute(const BenchCommand& command, Terminal& terminal) {
  // The prompt is noise, and a model that repeats itself after it would flatter guessing.
  ModelOptions options = command.model;
  if (options.speculate == Speculate::automatic && !options.draft) options.speculate = Speculate::off;
  Model model(options, terminal);
  const uint32_t context = command.model.context_tokens.value_or(model.description().context_limit);
  const uint32_t new_tokens = command.new_tokens.value_or(std::clamp(context / 4, 2U, 32U));
  const uint32_t prompt_tokens =
      command.prompt_tokens.value_or(std::clamp(context - std::min(context, new_tokens), 1U, 512U));
  if (uint64_t{prompt_tokens} + new_tokens > context) {
    refuse(
        "{} prompt tokens and {} new ones do not fit a context of {}. Lower --prompt-tokens or --new-tokens.",
        prompt_tokens, new_tokens, context);
  }
  std::vector<TokenId> prompt(prompt_tokens);
  for (uint64_t i = 0; i < prompt.size(); ++i)
    prompt[i] = (i + 1) * 7919 % model.description().vocabulary_size;
  const Request request{.prompt = prompt,
                        .max_new_tokens = new_tokens,
                        .sampling = {.temperature = 0},
                        .ignore_eos = true,
                        .generation = GenerationSettings()};
  prompt = model.load_for(request);
  const MachineLimits limits = model.engine().measure_limits();
  const std::optional<DraftTimes> drafting = time_drafting(model, prompt_tokens);
  const Answer answer =
      Generator(model).generate(request, std::move(prompt), [](std::string_view, std::optional<TokenId>) {});

  const uint64_t chunks = ceil_div(prompt_tokens, model.plan().models[0].pass_rows);
  const Phase prefill =
      make_phase(model, limits, prompt_tokens, chunks, 1, limits.gpu_prefill_seconds, answer.prefill_seconds);
  const Phase decode = make_phase(model, limits, new_tokens - 1, new_tokens - 1, new_tokens - 1,
                                  limits.gpu_decode_seconds, answer.decode_seconds);
  if (terminal.wants_json) {
    Terminal::print_json(
        {{"kernels", std::string(model.engine().kernel_name())},
         {"threads", model.plan().threads},
         {"prefill", prefill.json()},
         {"decode", decode.json()},
         {"limits", Json::Object{{"ram_bytes_per_second", limits.bandwidths.ram_bytes_per_second},
                                 {"disk_bytes_per_second", limits.bandwidths.disk_bytes_per_second},
                                 {"flops", limits.flops}}},
         {"speculation", with_times(speculation_report(model), drafting)},
         {"memory", memory_report(model)}});
    return;
  }
  Terminal::print(
      fmt::format("This machine: RAM {:.1f} GB/s, disk {:.2f} GB/s, arithmetic {:.0f} GFLOP/s\n\n",
                  limits.bandwidths.ram_bytes_per_second / 1e9, limits.bandwidths.disk_bytes_per_second / 1e9,
                  limits.flops / 1e9));
  std::string heading = fmt::format("{:25}{:>36}\n{:<8}{:>7}{:>10}", "", "tokens/s that each limit allows",
                                    "", "tokens", "tokens/s");
  for (const Phase::Limit& limit : decode.limits) heading += fmt::format("{:>12}", limit.name);
  Terminal::print(heading + "   bound by\n");
  Terminal::print(prefill.row("prefill") + decode.row("decode") + expert_cache_text(model));
  if (drafting) {
    Terminal::print(
        fmt::format("\nA pass of the draft takes {:.2f} ms, and one that checks {} guesses {:.2f} ms.\n",
                    1e3 * drafting->draft_seconds, drafting->guesses, 1e3 * drafting->check_seconds));
  }
}

}  // namespace snug::cli
