#include "api/opening/lossy_options.h"

#include <fmt/core.h>

#include "api/planning/startup_lines.h"
#include "base/byte_size.h"
#include "base/string_util.h"

namespace snug {
namespace {

uint64_t held_bytes(const ModelDescription& model) {
  uint64_t bytes = 0;
  for (const Weight& weight : model.weights) bytes += weight.encoded_bytes(weight.line_count());
  return bytes;
}

}  // namespace

void apply_lossy_options(ModelDescription& model, const Narrowing& narrowing, Reporter& reporter) {
  if (narrowing.dtype != nullptr && narrow(model, {.dtype = narrowing.dtype}) == 0)
    reporter.warn("--dtype has no effect here: it narrows matrices of f32, and this checkpoint has none.");
  if (narrowing.quantise != nullptr && narrow(model, {narrowing.quantise}) == 0) {
    reporter.warn(
        "--quantize has no effect here: every matrix is quantised already, or has rows that are no multiple "
        "of 32 long.");
  }
  if (narrow(model, narrowing) == 0) return;
  reporter.note(
      fmt::format("lossy  {} of weights are rounded to {} as they are read; the files stay as they are",
                  format_byte_size(model.stored_bytes()), format_byte_size(held_bytes(model))));
}

LossyOffers::LossyOffers(ModelDescription& model, const Narrowing& chosen, const PlanRequest& request,
                         uint64_t budget_bytes) {
  const std::pair<std::string_view, Narrowing> options[] = {{"--dtype f16", {chosen.quantise, &kF16}},
                                                            {"--quantize int8", {&kQ80, chosen.dtype}},
                                                            {"--quantize int4", {&kQ40, chosen.dtype}}};
  uint64_t least_bytes = held_bytes(model);
  for (const auto& [option, narrowing] : options) {
    narrow(model, narrowing);
    // A twentieth is not worth a loss.
    if (held_bytes(model) > least_bytes / 20 * 19) continue;
    least_bytes = held_bytes(model);
    if (std::optional<Plan> plan = make_plan(request, budget_bytes))
      offers_.push_back({option, std::move(plan->models[0])});
  }
  narrow(model, chosen);
}

std::string LossyOffers::line(const Bandwidths& measured) const {
  std::vector<std::string> parts;
  parts.reserve(offers_.size());
  for (const Offer& offer : offers_) {
    parts.push_back(fmt::format("{} {}up to {}", offer.option, parts.empty() ? "would give " : "",
                                format_speed(expected_decode_speed(offer.plan, measured).tokens_per_second)));
  }
  return parts.empty() ? "" : "lossy  " + join(parts, ", ") + "; snug perplexity shows what that costs";
}

}  // namespace snug
