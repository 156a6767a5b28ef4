#include "server/batch/batch.h"

#include "base/byte_size.h"
#include "cli/commands.h"
#include "hardware/machine.h"

namespace snug::cli {
namespace {

Json::Object json_of(const server::batch::Summary& summary, const std::string& output) {
  const SchedulerCounts& counts = summary.counts;
  return {{"output", output},
          {"request_counts", Json::Object{{"total", summary.lines},
                                          {"completed", summary.completed},
                                          {"failed", summary.failed},
                                          {"resumed", summary.resumed}}},
          {"left_for_more_memory", summary.left},
          {"tokens", Json::Object{{"prompt", counts.prompt_tokens},
                                  {"cached", counts.cached_tokens},
                                  {"new", counts.new_tokens}}},
          {"passes", counts.passes},
          {"pauses", counts.pauses},
          {"concurrency", summary.concurrency},
          {"context_tokens", summary.context_tokens},
          {"kv_tokens", counts.pages * kPageTokens},
          {"prefill_chunk", summary.pass_rows},
          {"seconds", Json::Object{{"load", summary.load_seconds}, {"run", summary.run_seconds}}},
          {"memory", Json::Object{{"ram_budget_bytes", summary.budget_bytes},
                                  {"ram_planned_bytes", summary.planned_bytes},
                                  {"ram_peak_bytes", peak_resident_bytes()},
                                  {"streamed_bytes_per_pass", summary.streamed_bytes_per_pass}}}};
}

std::string text_of(const server::batch::Summary& summary, const std::string& output) {
  std::string text = fmt::format("{}: {} completed, {} failed", output, summary.completed, summary.failed);
  if (summary.resumed > 0) text += fmt::format("; {} of those by an earlier run", summary.resumed);
  if (summary.left > 0) text += fmt::format("; {} left for more memory", summary.left);
  const SchedulerCounts& counts = summary.counts;
  if (counts.passes == 0) return text + "\n";
  return fmt::format(
      "{}\n{} prompt tokens, {} more from shared prefixes, and {} new ones in {:.1f} s: {:.1f} tokens/s; "
      "peak RAM {}\n",
      text, counts.prompt_tokens, counts.cached_tokens, counts.new_tokens, summary.run_seconds,
      static_cast<double>(counts.prompt_tokens + counts.new_tokens) / summary.run_seconds,
      format_byte_size(peak_resident_bytes()));
}

}  // namespace

void execute(const BatchCommand& command, Terminal& terminal) {
  server::batch::Order order{command.serve.settings, command.input, command.output,
                             command.most_new_tokens.value_or(server::batch::kUsualAnswerTokens)};
  order.settings.model.concurrency = 0;
  // A server's variables, such as PORT, are not meant for a batch.
  server::apply_deployment(
      command.serve.flags, [](const std::string& /*name*/) { return std::nullopt; }, order.settings,
      terminal);
  const server::batch::Summary summary = server::batch::run(
      order, terminal,
      [&](uint64_t done, uint64_t total) { terminal.count("batch", done, total, "requests"); });
  if (!summary.first_error.empty()) {
    terminal.warn(fmt::format("{} of {} requests failed, and have an `error` in {}. For one, {}",
                              summary.failed, summary.lines, order.output, summary.first_error));
  }
  if (summary.left > 0) {
    terminal.warn(
        fmt::format("{} of {} requests need more memory, and have no result yet. Run the same command with "
                    "more --ram. For one, {}",
                    summary.left, summary.lines, summary.first_left));
    terminal.exit_status = 3;
  }
  if (terminal.wants_json) return Terminal::print_json(json_of(summary, order.output));
  Terminal::print_report(text_of(summary, order.output));
}

}  // namespace snug::cli
