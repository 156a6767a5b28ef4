#include "api/model.h"

#include <malloc.h>

#include <algorithm>
#include <map>
#include <utility>

#include "api/opening/lossy_options.h"
#include "api/planning/crowd_sizing.h"
#include "api/planning/startup_lines.h"
#include "api/planning/tower_sizing.h"
#include "api/pooling/side_models.h"
#include "api/requests/adapter_encoders.h"
#include "api/requests/prompt_images.h"
#include "base/error.h"

namespace snug {
namespace {

void require_generator(const Model& model) {
  if (model.description().pooling)
    refuse("{} embeds or classifies text, and generates none. Use it with 'snug run' or 'snug serve'.",
           model.options().model);
}

// No process at all fits below kProgramBytes, so then the exact floor might as well be found.
bool can_tokenize(const Budget& budget, const PlanRequest& request) {
  const uint64_t startup_bytes = kProgramBytes + request.startup_bytes;
  return budget.could_hold(startup_bytes) ||
         (budget.bytes() < kProgramBytes && startup_bytes <= budget.free_bytes());
}

}  // namespace

Model::Model(ModelOptions options, Reporter& reporter)
    : options_(std::move(options)),
      reporter_(reporter),
      planner_(options_, reporter),
      side_models_(SideModels::open(options_, reporter)),
      opened_(options_, reporter,
              [this](const ModelDescription& model, uint64_t bytes) {
                planner_.announce_download(model, bytes);
              }),
      encoder_(folder(), options_.chat, options_.image_tokens) {
  if (description().pooling && !description().adapters.empty())
    refuse(
        "{}: snug does not support adapters on an embedder or a classifier. Merge them with PEFT's "
        "merge_and_unload().",
        options_.model);
  encoder_.use_adapter(opened_.adapter_folders[0]);
  adapter_encoders_ = make_adapter_encoders(folder(), opened_.adapter_folders, options_);
  planner_.look_at_machine(description());
}

const GenerationSettings& Model::settings_of(const Request& request) const {
  return request.generation ? *request.generation : defaults().settings();
}

void Model::make_room_for(const Request& request, PlanRequest& plan_request) {
  const GenerationSettings& settings = settings_of(request);
  plan_request.held_bytes += settings.rules->bytes();
  const uint32_t beams = settings.beams.count;
  if (beams == 1) return;
  constexpr uint64_t kBeamBytesPerToken = 20;  // Its job's lists, and one whole answer.
  plan_request.held_bytes += beams * kBeamBytesPerToken * plan_request.models[0].workload.context_tokens;
  if (!opened_.draft) options_.speculate = Speculate::off;  // Nothing is guessed for beams.
  PlanRequest wide = plan_request;
  for (ModelDemand& demand : wide.models) demand.workload.concurrency = std::max(beams, options_.concurrency);
  // Otherwise they take turns, which gives the same answer.
  if (!planner_.budget().could_hold(smallest_budget_bytes(wide, options_.speculate))) return;
  beam_slots_ = beams;
  plan_request = std::move(wide);
}

void Model::use_tokenizer(const Request& request, const std::function<void()>& use) {
  const bool is_needed = !std::holds_alternative<std::vector<TokenId>>(request.prompt) ||
                         !request.stops.empty() || !settings_of(request).stop_strings.empty();
  if (!encoder_.has_tokenizer()) {
    if (is_needed) encoder_.tokenizer();
    makes_text_ = false;
  }
  try {
    if (makes_text_) use();
  } catch (const Error& error) {
    if (is_needed) throw;
    makes_text_ = false;
    reporter_.warn(fmt::format("the answer is given as token ids only: {}", error.what()));
  }
}

void Model::check_prompt(const std::vector<TokenId>& tokens, const Request& request,
                         uint32_t context_tokens) const {
  if (tokens.empty())
    refuse("the prompt is empty. Give some text after the model's name, or on standard input.");
  if (const TokenId highest = std::ranges::max(tokens); highest >= description().vocabulary_of(0)) {
    refuse(
        "the prompt holds the token id {}, but the model's vocabulary has {} entries ({}). Check the ids, or "
        "that the tokenizer belongs to this model.",
        highest, description().vocabulary_of(0), opened_.location.config_path());
  }
  if (tokens.size() + request.max_new_tokens.value_or(1) <= context_tokens) return;
  const bool is_models = context_tokens == description().context_limit;
  const std::string limit = is_models ? fmt::format("the model's context is {} tokens ({})", context_tokens,
                                                    opened_.location.config_path())
                                      : fmt::format("the context is {} tokens", context_tokens);
  std::string or_raise = is_models ? "" : ", or raise --context";
  if (const uint64_t image_tokens = ImageTotals(images_of(request.prompt)).tokens; image_tokens > 0)
    or_raise +=
        fmt::format(". Its images take {} tokens, and --max-image-tokens scales them down", image_tokens);
  if (tokens.size() >= context_tokens) {
    refuse("the prompt has {} tokens, but {}, answer included. Shorten the prompt{}.", tokens.size(), limit,
           or_raise);
  }
  refuse("the prompt has {} tokens and --max-new-tokens is {}, but {}. Pass --max-new-tokens {} or less{}.",
         tokens.size(), *request.max_new_tokens, limit, context_tokens - tokens.size(), or_raise);
}

Sizing Model::sizing_with_tokenizer(const Request& request) {
  Sizing sizing = planner_.sizing_for(description());
  const std::optional<DraftModel>& draft = opened_.draft;
  sizing.uses_hub = opened_.location.from_hub || (draft && draft->is_from_hub);
  sizing.downloads_weights = sizing.downloads_weights || (draft && draft->was_downloaded) ||
                             (opened_.location.from_hub && !description().adapters.empty());
  sizing.draft = draft ? &draft->description : nullptr;
  sizing.image_tokens = ImageTotals(images_of(request.prompt)).most_view_tokens;
  use_tokenizer(request, [&] {
    sizing.tokenizer = with_adapter_encoders(Tokenizer::measure(encoder_.tokenizer_folder()),
                                             adapter_encoders_, description().vocabulary_size);
  });
  return sizing;
}

std::vector<TokenId> Model::load_for(const Request& request) {
  require_generator(*this);
  static_cast<void>(defaults().resolve(request.sampling));
  const Sizing sizing = sizing_with_tokenizer(request);
  const auto* const ids = std::get_if<std::vector<TokenId>>(&request.prompt);
  if (ids != nullptr) check_prompt(*ids, request, sizing.longest_context());
  const uint64_t prompt_bytes = PromptEncoder::size_bytes(request.prompt);
  const auto sized_for = [&](size_t tokens) {
    return sizing.for_prompt(tokens, prompt_bytes, request.max_new_tokens);
  };

  // If even tokenizing would overrun the budget, refuse with a floor that counts a token for each byte.
  if (!can_tokenize(planner_.budget(), sized_for(1))) {
    const ImageTotals images(images_of(request.prompt));
    PlanRequest bound = sized_for(ids != nullptr ? ids->size()
                                                 : encoder_.text_of(request.prompt).size() + 8 +
                                                       images.text_bytes + images.tokens);
    make_room_for(images_of(request.prompt), bound);
    planner_.require_room(bound);
  }

  std::vector<TokenId> prompt = encoder_.encode(request.prompt);
  check_prompt(prompt, request, sizing.longest_context());
  const size_t lead_tokens = description().has_encoder() ? 1 : prompt.size();
  usual_new_tokens_ = std::min(kUsualNewTokens, defaults().most_new_tokens(lead_tokens).value_or(UINT32_MAX));
  PlanRequest plan_request = sized_for(prompt.size());
  make_room_for(request, plan_request);
  make_room_for(images_of(request.prompt), plan_request);
  load(std::move(plan_request), request);
  return prompt;
}

void Model::load_for_chat(const Request& settings) {
  static_cast<void>(defaults().resolve(settings.sampling));
  const uint64_t image_tokens =
      std::min<uint64_t>(ImageTotals(images_of(settings.prompt)).tokens, description().context_limit);
  PlanRequest plan_request =
      sizing_with_tokenizer({.prompt = settings.prompt})
          .for_chat(settings.max_new_tokens.value_or(0) + image_tokens, budget_bytes());
  const uint32_t context = plan_request.models[0].workload.context_tokens;
  if (settings.max_new_tokens >= context) {
    refuse("--max-new-tokens is {}, which leaves no room for a prompt in a context of {} tokens. Pass less.",
           *settings.max_new_tokens, context);
  }
  make_room_for(settings, plan_request);
  make_room_for(images_of(settings.prompt), plan_request);
  load(std::move(plan_request), {});
}

void Model::load_for_serving(const ClientBytes& client_bytes) {
  const uint64_t rule_bytes = defaults().settings().rules->bytes();
  const ClientBytes with_rules = [&](uint32_t context_tokens) {
    return client_bytes(context_tokens) + rule_bytes + (options_.backlog ? options_.backlog->held_bytes : 0);
  };
  const Sizing sizing = sizing_with_tokenizer({});
  const auto request_for = [&](uint64_t other_bytes, uint64_t budget) {
    const ClientBytes held = [&](uint32_t context) { return with_rules(context) + other_bytes; };
    return description().vision
               ? for_serving_with_tower(sizing, {description(), &encoder_.image_processor()}, held, budget)
               : sizing.for_serving(held, budget);
  };
  const uint64_t side_bytes = side_models_ ? side_models_->load_beside(*this, request_for) : 0;
  std::map<uint32_t, PlanRequest> by_concurrency;  // Each takes a search.
  const auto sized = [&] {
    if (!by_concurrency.contains(options_.concurrency))
      by_concurrency.emplace(options_.concurrency, request_for(side_bytes, budget_bytes()));
    return by_concurrency.at(options_.concurrency);
  };
  if (options_.raises_concurrency && !options_.backlog) raise_concurrency(options_, sized, budget_bytes());
  PlanRequest plan_request = sized();
  if (!description().vision) plan_request = with_tower(std::move(plan_request));
  make_room_for_clients_images(plan_request);
  load(std::move(plan_request), {});
}

void Model::load_for_pooling(uint64_t text_bytes, size_t text_count,
                             const std::function<uint32_t()>& encode) {
  const Sizing sizing = sizing_with_tokenizer({});
  // As in load_for(), with a token for each byte and some for a prompt.
  const auto most_tokens = static_cast<uint32_t>(std::min<uint64_t>(text_bytes + 1024, longest_text(sizing)));
  const PlanRequest at_most = size_for_texts(sizing, text_bytes, text_count, most_tokens, 0);
  if (!can_tokenize(planner_.budget(), at_most)) planner_.require_room(at_most);
  load(size_for_texts(sizing, text_bytes, text_count, encode(), budget_bytes()), {});
}

void Model::load_for_scoring() {
  require_generator(*this);
  if (description().has_encoder()) {
    refuse(
        "{}: this model has an encoder, so it gives no probability to a text by itself. Use a decoder-only "
        "model.",
        options_.model);
  }
  options_.speculate = Speculate::off;
  load(sizing_with_tokenizer({}).for_scoring(budget_bytes()), {});
}

void Model::load(PlanRequest plan_request, const Request& request) {
  if (options_.backlog) {
    constexpr uint32_t kMostGuessedFor = 16;  // More sequences leave no arithmetic idle.
    options_.concurrency = plan_request.models[0].workload.concurrency;
    usual_new_tokens_ = options_.backlog->usual_new_tokens;
    if (options_.speculate == Speculate::automatic && !opened_.draft &&
        options_.concurrency > kMostGuessedFor)
      options_.speculate = Speculate::off;
  }
  planner_.require_room(plan_request);
  use_tokenizer(request, [&] { encoder_.tokenizer(); });
  for (AdapterId adapter = 1; adapter < adapter_encoders_.size(); ++adapter) encoder(adapter).tokenizer();
  LossyOffers offers;  // Planned before the arenas fill the budget, and told once speeds are known.
  while (!engine_) {
    SpeculativePlan& planned = planner_.settle(plan_request);
    offers = planned.plan.models[0].streamed_bytes_per_pass > 0 && !opened_.draft && !description().pooling
                 ? LossyOffers(opened_.description, options_.narrowing, plan_request, budget_bytes())
                 : LossyOffers();
    malloc_trim(0);  // What start-up freed must really be gone before the arenas fill the budget.
    try {
      engine_.emplace(opened_, planned, gpus().request(), gpus().accelerators(), gpus().draft_accelerators(),
                      options_.speculate != Speculate::automatic, reporter_);
    } catch (const gpu::WiderThanPlanned& finding) {
      planner_.gpus().widen(finding);
    }
  }
  if (description().pooling) return;
  const ModelPlan& placed = plan().models[0];
  const double probe_seconds = std::min(0.1, static_cast<double>(placed.bytes_per_pass) / 4e9);
  const Bandwidths bandwidths =
      engine_->measure_bandwidths(probe_seconds, placed.streamed_bytes_per_pass > 0);
  reporter_.note(speed_line(planner_.planned(), bandwidths, engine_->kernel_name()));
  if (const std::string line = offers.line(bandwidths); !line.empty()) reporter_.note(line);
}

}  // namespace snug
