#include <cerrno>
#include <cstdio>

#include "advise/adapters.h"
#include "advise/advice_json.h"
#include "advise/pooling_models.h"
#include "api/opening/draft_model.h"
#include "base/byte_stream.h"
#include "base/string_util.h"
#include "cli/commands.h"
#include "cli/plan_page.h"
#include "cli/plan_text.h"
#include "server/limits.h"

namespace snug::cli {
namespace {

constexpr size_t kMostOffers = 8;

// No input is a web page, so this guards them all, by whatever name or link they are reached.
void refuse_to_replace_other_files(const std::string& path) {
  constexpr std::string_view kPageStart = "<!doctype html";
  if (!is_file(path)) return;
  const InputFile file(path);
  if (file.size_bytes() == 0 || to_lower(FileStream(file).read(kPageStart.size())) == kPageStart) return;
  refuse("--html: {} exists and is not a web page, so it is not replaced. Choose another name.",
         printable(path));
}

void write_file(const std::string& path, const std::string& text) {
  std::FILE* const file = std::fopen(path.c_str(), "w");
  const bool is_written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file == nullptr || std::fclose(file) != 0 || !is_written)
    refuse("--html: {} cannot be written: {}. Choose another place.", printable(path), describe_errno(errno));
}

std::vector<advise::Estimate> estimate_by_context(advise::Advisor& advisor, advise::Setup setup,
                                                  uint32_t limit) {
  std::vector<advise::Estimate> estimates;
  for (int halvings = 8; halvings >= 0; --halvings) {
    setup.options.context_tokens = limit >> halvings;
    if (setup.options.context_tokens >= std::min(128U, limit / 2 + 2))
      estimates.push_back(advisor.estimate(setup));
  }
  return estimates;
}

void add_draft(advise::ModelFacts& model, const ModelOptions& options, Terminal& terminal) {
  if (!model.description || !wants_draft(options, *model.description, terminal)) return;
  const advise::ModelFacts draft = advise::inspect_model(*options.draft, terminal);
  if (!draft.description) refuse("--draft: snug cannot run {}: {}", *options.draft, draft.why_unsupported);
  check_draft(*options.draft, *draft.description, *model.description);
  model.draft = draft.description;
}

}  // namespace

uint64_t server_client_bytes(uint32_t context_tokens, uint32_t concurrency, uint32_t vocabulary_size) {
  return server::Limits(context_tokens, concurrency, server::Settings().most_waiting)
      .total_bytes(vocabulary_size);
}

void execute(const PlanCommand& command, Terminal& terminal) {
  if (command.html_file) refuse_to_replace_other_files(*command.html_file);
  const Catalogue catalogue = Catalogue::load(command.setup.catalogue);
  const ModelOptions& options = command.setup.options;
  advise::ModelFacts model = advise::inspect_model(command.model, terminal);
  advise::add_pooling_models(options, model, terminal);
  const uint64_t encoder_bytes = advise::add_adapters(model, options, terminal);
  add_draft(model, options, terminal);
  const auto client_bytes = [&](uint32_t context_tokens, uint32_t concurrency, uint32_t vocabulary_size) {
    return server_client_bytes(context_tokens, concurrency, vocabulary_size) + encoder_bytes;
  };
  advise::Advisor advisor(model, catalogue, client_bytes, terminal);
  advise::Setup setup = command.setup;
  // A NIM's image has its version as its tag.
  if (const size_t colon = command.model.rfind(':'); setup.engine == advise::Engine::nim && !setup.version &&
                                                     colon != std::string::npos &&
                                                     command.model.find("nim/") != std::string::npos)
    setup.version = advise::Version::parse(command.model.substr(colon + 1));
  std::vector<advise::Offer> offers;
  if (command.cloud) {
    offers = advisor.rank_instances(setup, *command.cloud, kMostOffers);
    // The plan is then that of the best, or of the dearest if none will do.
    if (!setup.gpu && !setup.instance) {
      const Instance& dearest = *catalogue.instances_of(*command.cloud).back();
      setup.instance = dearest.cloud + "/" + dearest.name;
      if (!offers.empty()) setup = offers[0].fix.setup;
    }
  }
  advise::Estimate estimate = advisor.estimate(setup);
  if (setup.engine == advise::Engine::snug) estimate.settings.version = advise::Version::parse(SNUG_VERSION);
  const std::vector<advise::Fix> fixes = advisor.find_fixes(setup);
  if (command.html_file)
    write_file(*command.html_file, make_plan_page(model, estimate, fixes,
                                                  estimate_by_context(advisor, setup, model.context_limit)));

  const std::string text =
      format_plan(model, estimate, fixes) + (offers.empty() ? "" : "\n" + format_offers(offers));
  if (terminal.wants_json) {
    Json::Object members = advise::to_json(model, estimate, fixes);
    Json::Array ranked;
    for (const advise::Offer& offer : offers) ranked.push_back(advise::to_json(offer));
    if (command.cloud) members.emplace_back("instances", std::move(ranked));
    members.emplace_back("text", text);
    Terminal::print_json(std::move(members));
  } else {
    Terminal::print_report(text);
  }
  if (estimate.verdict == advise::Verdict::does_not_fit) terminal.exit_status = 3;
}

}  // namespace snug::cli
