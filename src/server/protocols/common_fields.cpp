#include "server/protocols/common_fields.h"

#include <random>

#include "backend/noise.h"
#include "base/error.h"

namespace snug::server {

const std::string& common_names() {
  static const std::string names = fmt::format("{} {}", GenerationSettings::names(), kSaltNames);
  return names;
}

void read_salt(const Fields& fields, Request& request) {
  const auto add = [&](uint64_t bits) { request.cache_salt = mix_bits(request.cache_salt ^ bits); };
  for (const std::string_view name : {"cache_salt", "extra_key"}) {
    if (!fields.has(name)) continue;
    // An empty one is a client's mistake, and would put it among all the others.
    if (!fields[name].is_string() || fields[name].string().empty())
      reject_field(name, "must be a string that is not empty");
    add(std::hash<std::string>()(fields[name].string()));
  }
  if (!fields.flag("cache_prompt").value_or(true))
    add(uint64_t{std::random_device()()} << 32 | std::random_device()());
}

void read_common(const Context& context, const Fields& fields, Request& request) {
  const Model& model = context.service.model();
  request.generation = model.defaults().settings();
  request.generation->take(fields, model.description().vocabulary_of(context.lora));
  read_salt(fields, request);
}

void settle_beams(const Fields& fields, uint32_t answers, Request& request) {
  Beams& beams = request.generation->beams;
  const bool needs_more = request.grammar || request.most_thought_tokens || request.top_logprobs > 0 ||
                          !request.shown_tokens.empty() || request.scores_prompt ||
                          request.max_new_tokens == 0U;
  const bool uses_search = fields.flag("use_beam_search").value_or(false);
  if (uses_search && !fields.has("num_beams")) beams.count = answers;
  if (!uses_search && !fields.has("num_beams")) {
    if (needs_more || answers > 1 || request.sampling.temperature != 0.0) beams.count = 1;
    return;
  }
  // To ask for a search is not to ask for sampling.
  if (uses_search || (beams.count > 1 && !request.sampling.temperature)) request.sampling.temperature = 0;
  if (beams.count > 1 && needs_more) {
    reject_field(uses_search ? "use_beam_search" : "num_beams",
                 "cannot be used with a schema, a limit on reasoning, or log-probabilities other than the "
                 "answer's own");
  }
}

}  // namespace snug::server
