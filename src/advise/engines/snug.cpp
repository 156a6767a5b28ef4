// snug's own estimate is the plan that `run` or `serve` would make.

#include <algorithm>
#include <cmath>

#include "advise/engines/servers/demand.h"
#include "advise/engines/servers/servers.h"
#include "api/planning/backend_choice.h"
#include "api/planning/budget.h"
#include "api/planning/crowd_sizing.h"
#include "api/planning/draft_lines.h"
#include "api/planning/expert_lines.h"
#include "api/planning/gpu_set.h"
#include "api/planning/team_choice.h"
#include "api/planning/tier_lines.h"
#include "api/planning/tower_sizing.h"
#include "api/planning/usual_sizes.h"
#include "api/pooling/pooling_sizing.h"
#include "backend/cuda/costs/table.h"
#include "base/error.h"
#include "checkpoint/model_path.h"
#include "image/processor.h"
#include "plan/copy_bits.h"
#include "plan/speculation.h"
#include "plan/swap.h"
#include "plan/team_speed.h"

namespace snug::advise {
namespace {

constexpr uint64_t kAssumedRamBytes = 16 * kGiB;
constexpr uint32_t kAssumedCores = 4;
constexpr uint32_t kServerConcurrency = 16;
constexpr uint32_t kShortPromptTokens = 32;
// Each way, as on an A100. Other GPUs are taken to have no peer access, which depends on the machine.
constexpr double kNvlinkBytesPerSecond = 240e9;
// What loading a tokenizer.json takes for each entry, and what stays.
constexpr TokenizerMemory kTokenizerPerEntry = {160, 80};

// What sixteen lanes of PCIe 3, 4 and 5 keep up. Cards have moved on with Ampere and with Hopper.
double usual_link_bytes_per_second(const GpuModel& gpu) {
  return gpu.capability < 8 ? 12e9 : gpu.capability < 9 ? 24e9 : 46e9;
}

class Snug {
 public:
  Snug(const Case& at, const Advisor::ClientBytes& client_bytes)
      : at_(at),
        settings_(at.settings),
        client_bytes_(client_bytes),
        options_(at.settings.options),
        model_(at.model.description),
        demand_(at) {
    serves_ = settings_.serves || at.target.platform != Platform::none || settings_.concurrency > 1 ||
              !at.model.side_models.empty() || model_->adapters.size() > 1;
    options_.raises_concurrency = serves_ && !settings_.concurrency;
    options_.concurrency =
        at.or_default(settings_.concurrency, serves_ ? kServerConcurrency : 1, "--concurrency");
    options_.prefill_chunk = settings_.batch_tokens;
    if (serves_) options_.images = ImageUse::if_room;
    if (options_.image_tokens > 0U || (serves_ && !options_.image_tokens)) find_tower();
    model_ = options_.image_tokens > 0U && tower_ ? with_tower_ : with_lossy_choices(model_);
    find_budgets();
    gpus_.team_size = settings_.tp;
  }

  void estimate(bool is_thorough) {
    if (options_.context_tokens > model_->context_limit) {
      at_.rule_out("A context of {} tokens is over the model's limit of {}.", *options_.context_tokens,
                   model_->context_limit);
      return at_.finish();
    }
    PlanRequest request = request_for(options_);
    uint64_t floor_bytes = smallest_budget_bytes(request, options_.speculate);
    if (floor_bytes > ceiling_bytes_ && !request.gpus.gpus.empty() && options_.device != DeviceChoice::gpu) {
      at_.estimate.assumptions.emplace_back(
          "The GPU's driver does not fit in RAM beside the model, so the GPU goes unused.");
      gpus_ = {};
      request = request_for(options_);
      floor_bytes = smallest_budget_bytes(request, options_.speculate);
    }
    // It changes no verdict, since it yields to everything else.
    if (is_thorough && options_.raises_concurrency) request = with_raised_concurrency();
    const uint32_t context = at_.or_default(settings_.options.context_tokens,
                                            request.models[0].workload.context_tokens, "--context");
    at_.estimate.min_ram_bytes = floor_bytes;
    if (floor_bytes > ceiling_bytes_)
      at_.rule_out("With a context of {} tokens it needs at least {} of RAM, and the budget is {}.", context,
                   format_byte_size(floor_bytes), format_byte_size(budget_bytes_));
    const uint64_t room_bytes = std::max(budget_bytes_, floor_bytes);
    if (is_thorough && tower_ && !model_->vision) add_tower_if_room(request);
    if (is_thorough && serves_ && request.models[0].model->vision)
      add_room_for_clients_images(request, *tower_, options_, budget_bytes_);
    // What `auto` adds changes no verdict, so the many trials of a search for fixes go without it.
    const bool needs_guesses = is_thorough || options_.speculate != Speculate::automatic || at_.model.draft;
    const SpeculativePlan planned =
        *make_plan(request, needs_guesses ? options_.speculate : Speculate::off, room_bytes);
    judge_split(request, planned.plan.models[0].gpu);
    report(planned,
           planned.has_draft() ? make_plan(request, Speculate::off, room_bytes)->plan.models[0]
                               : planned.plan.models[0],
           floor_bytes <= ceiling_bytes_ ? room_bytes : budget_bytes_);
    if (planned.has_draft()) describe_draft(planned);
    if (request.models[0].model->vision)
      at_.estimate.assumptions.push_back(fmt::format(
          "It takes images: {}.", describe_tower(*request.models[0].model, planned.plan.models[0])));
    if (!model_->pooling) check_demand(context);
    if (is_thorough && !model_->pooling && shares_.empty()) find_limits(context);
    at_.finish();
  }

 private:
  void judge_split(const PlanRequest& request, const GpuPlan& plan) {
    const ModelDemand& demand = request.models[0];
    if (const std::string why = why_tp_is_refused(*demand.model, demand.workload, gpus_, plan, settings_.tp);
        !why.empty())
      return at_.rule_out("{}", why);
    if (const std::string split = describe_split(*demand.model, gpus_, plan); !split.empty())
      at_.estimate.assumptions.push_back(fmt::format("In this plan, {}.", split));
  }

  PlanRequest with_raised_concurrency() {
    const auto line = [&] { return fmt::format("--concurrency {}", options_.concurrency); };
    std::string& shown = *std::ranges::find(at_.estimate.defaults, line());
    raise_concurrency(options_, [&] { return request_for(options_); }, budget_bytes_);
    shown = line();
    settings_.concurrency = options_.concurrency;
    return request_for(options_);
  }

  void find_tower() {
    if (!at_.model.with_tower) {
      if (options_.image_tokens)
        at_.rule_out("snug takes no images with this model. Leave out --max-image-tokens.");
      return;
    }
    try {
      if (at_.model.location)
        processor_ = ImageProcessor::load(at_.model.location->folder, options_.image_tokens);
    } catch (const Error& error) {
      at_.estimate.assumptions.push_back(fmt::format("Its image processor cannot be used: {}", error.what()));
      if (!options_.image_tokens && !at_.model.files.empty()) return;
    }
    with_tower_ = with_lossy_choices(at_.model.with_tower);
    tower_.emplace(*with_tower_, processor_.get(), options_.image_tokens);
  }

  // As `serve` does. It changes no verdict.
  void add_tower_if_room(PlanRequest& request) {
    if (const std::string lack = why_no_tower_on(gpus_, tower_->model); !lack.empty()) {
      at_.estimate.assumptions.push_back(fmt::format("Images are off: {}.", lack));
    } else if (std::optional<PlanRequest> wider =
                   with_tower_if_room(request, *tower_, options_, budget_bytes_)) {
      request = *std::move(wider);
    } else {
      at_.estimate.assumptions.push_back(fmt::format("Images are off: {}.", kNoRoomForTower));
    }
  }

  [[nodiscard]] std::shared_ptr<const ModelDescription> with_lossy_choices(
      std::shared_ptr<const ModelDescription> model) const {
    Narrowing narrowing;
    if (settings_.quantise) narrowing.quantise = *settings_.quantise == "int4" ? &kQ40 : &kQ80;
    if (settings_.dtype && *settings_.dtype != "f32")
      narrowing.dtype = *settings_.dtype == "f16" ? &kF16 : &kBf16;
    if (narrowing == Narrowing() && !settings_.kv_dtype) return model;
    auto changed = std::make_shared<ModelDescription>(*model);
    changed->has_q8_cache = settings_.kv_dtype.has_value();
    narrow(*changed, narrowing);
    return changed;
  }

  [[nodiscard]] TokenizerMemory measure_tokenizer(const ModelFacts& facts) const {
    std::vector<std::string>& assumptions = at_.estimate.assumptions;
    const std::string whose = &facts == &at_.model ? "Its" : facts.name + "'s";
    const std::optional<ModelLocation>& location = facts.location;
    const bool is_adapters = model_path::is_folder(facts.adapter) && Tokenizer::exists(facts.adapter);
    const bool has_tokenizer = is_adapters || (location && Tokenizer::exists(location->folder));
    const uint64_t entries = location && !facts.files.empty() ? 0 : facts.description->vocabulary_size;
    TokenizerMemory memory = {entries * kTokenizerPerEntry.loading_peak_bytes,
                              entries * kTokenizerPerEntry.resident_bytes};
    try {
      if (has_tokenizer) memory = Tokenizer::measure(is_adapters ? facts.adapter : location->folder);
    } catch (const Error& error) {
      assumptions.push_back(fmt::format("{} tokenizer cannot be used: {}", whose, error.what()));
    }
    if (!has_tokenizer && entries > 0)
      assumptions.push_back(
          fmt::format("{} tokenizer is allowed {}.", whose, format_byte_size(memory.resident_bytes)));
    return memory;
  }

  void find_budgets() {
    const Target& target = at_.target;
    std::vector<std::string>& assumptions = at_.estimate.assumptions;
    tokenizer_ = measure_tokenizer(at_.model);
    for (const ModelFacts& side : at_.model.side_models) {
      side_options_.push_back(side_model_options(options_, side.name));
      side_tokenizers_.push_back(measure_tokenizer(side));
    }

    if (target.machine != nullptr) {
      const Budget budget(options_.ram_bytes, target.machine->memory);
      budget_bytes_ = budget.bytes();
      ceiling_bytes_ = budget.could_hold(budget.free_bytes()) ? budget.free_bytes() : budget_bytes_;
      threads_ = target.machine->cores;
      gpus_ = target.machine->gpu_request;
      bandwidths_ = target.machine->bandwidths;
      return;
    }
    if (target.ram_bytes == 0)
      assumptions.push_back(
          fmt::format("The machine's RAM is not known, and is taken to be {}. Pass --ram to change that.",
                      format_byte_size(kAssumedRamBytes)));
    // The system takes some, and snug leaves a margin.
    uint64_t usual_bytes = (target.ram_bytes > 0 ? target.ram_bytes : kAssumedRamBytes) / 10 * 9;
    const bool shares_ram = target.is_unified() && options_.device != DeviceChoice::cpu;
    if (shares_ram) usual_bytes /= 8;
    budget_bytes_ = ceiling_bytes_ =
        options_.ram_bytes && *options_.ram_bytes <= target.ram_bytes ? *options_.ram_bytes : usual_bytes;
    threads_ = options_.threads.value_or(target.vcpus > 0 ? std::max(target.vcpus / 2, 1U) : kAssumedCores);
    bandwidths_.ram_bytes_per_second = std::min(8e9 * threads_, 80e9);
    if (options_.device == DeviceChoice::cpu || target.gpus.empty()) return;
    const std::vector<uint64_t>& asked = options_.vram_bytes;
    if (asked.size() > 1 && asked.size() != target.gpus.size())
      refuse("--vram has {} sizes, but the number of GPUs is {}. Give one size for all, or one for each.",
             asked.size(), target.gpus.size());
    gpus_ = {.overflow = options_.overflow,
             .driver_bytes = driver_allowance_bytes(GpuApi::cuda, target.gpus.size())};
    for (const GpuModel& gpu : target.gpus) {
      uint64_t share_bytes = whole(settings_.utilisation.value_or(1) * static_cast<double>(gpu.total_bytes));
      if (shares_ram)
        share_bytes = std::min(share_bytes, whole(0.9 * static_cast<double>(target.ram_bytes) -
                                                  static_cast<double>(budget_bytes_)));
      const uint64_t own_bytes = asked.empty() ? UINT64_MAX : asked[asked.size() > 1 ? gpus_.gpus.size() : 0];
      gpus_.gpus.push_back({own_bytes <= gpu.total_bytes
                                ? own_bytes
                                : std::min(default_vram_budget_bytes(gpu.total_bytes), share_bytes),
                            gpu.capability > 0 ? GpuApi::cuda : GpuApi::vulkan});
      gpus_.gpus.back().vram_bytes_per_second = kSustainedShare * gpu.bytes_per_second;
      gpus_.gpus.back().generation = static_cast<uint32_t>(std::lround(10 * gpu.capability));
      if (has_fast_links(gpu)) gpus_.gpus.back().peer_bytes_per_second = kNvlinkBytesPerSecond;
      if (gpu.capability > 0) gpus_.gpus.back().context_bytes = whole(context_bytes(gpu));
    }
    const auto is_new_enough = [](const GpuModel& gpu) {
      return gpu.capability * 10 >= cuda::kOldestGeneration;
    };
    const bool may_use_own = wants_own_kernels() && std::ranges::all_of(target.gpus, is_new_enough) &&
                             cuda::why_unsupported(*model_).empty();
    gpus_.costs = costs_of(may_use_own, options_);
    for (size_t site = 0; may_use_own && site < gpus_.gpus.size(); ++site)
      gpus_.gpus[site].link_bytes_per_second = usual_link_bytes_per_second(target.gpus[site]);
    if (may_use_own && options_.overflow == Overflow::cpu && !holds_every_matrix(*model_, gpus_))
      gpus_.costs = costs_of(false, options_);
  }

  [[nodiscard]] std::vector<Sizing> side_sizings() const {
    std::vector<Sizing> sizings;
    sizings.reserve(at_.model.side_models.size());
    for (const ModelFacts& side : at_.model.side_models) {
      sizings.push_back({*side.description, side_options_[sizings.size()], threads_,
                         !side.location || side.location->from_hub, side.files.empty() && !side.location,
                         side_tokenizers_[sizings.size()]});
    }
    return sizings;
  }

  // Shares the budget with any side models.
  [[nodiscard]] PlanRequest request_for(const ModelOptions& options) {
    const std::optional<ModelLocation>& location = at_.model.location;
    const Sizing sizing{*model_,
                        options,
                        threads_,
                        !location || location->from_hub,
                        at_.model.files.empty() && !location,
                        tokenizer_,
                        gpus_,
                        at_.model.draft.get(),
                        model_->vision ? tower_->most_tokens : 0};
    const ClientBytes client_bytes = [&](uint32_t context) {
      return client_bytes_(context, options.concurrency, model_->vocabulary_size);
    };
    if (serves_) {
      const MainRequest request = [&](uint64_t side_bytes, uint64_t budget_bytes) {
        const ClientBytes held = [&](uint32_t context) { return client_bytes(context) + side_bytes; };
        return model_->vision ? for_serving_with_tower(sizing, *tower_, held, budget_bytes)
                              : sizing.for_serving(held, budget_bytes);
      };
      shares_ = share_budget(request, options.speculate, side_sizings(), budget_bytes_);
      return request(total_bytes(shares_), budget_bytes_);
    }
    if (model_->pooling)
      return size_for_texts(
          sizing, 0, 1,
          std::min(longest_text(sizing),
                   settings_.prompt_tokens.value_or(options.context_tokens.value_or(kUsualPassRows))),
          budget_bytes_);
    PlanRequest request = request_to_run(sizing);
    if (model_->vision) request.held_bytes += tower_->client_bytes(request.models[0].workload.image_tokens);
    return request;
  }

  [[nodiscard]] PlanRequest request_to_run(const Sizing& sizing) const {
    const ModelOptions& options = sizing.options;
    if (!options.context_tokens && !settings_.prompt_tokens)
      return sizing.for_chat(sizing.image_tokens, budget_bytes_);
    // An encoder's scratch holds a whole prompt.
    const uint32_t prompt = settings_.prompt_tokens.value_or(
        model_->has_encoder() ? *options.context_tokens / 2 : kShortPromptTokens + sizing.image_tokens);
    return sizing.for_prompt(prompt, uint64_t{4} * prompt, std::nullopt);
  }

  // snug still starts with a smaller pool, and makes the sequences that it has no room for wait.
  void check_demand(uint32_t context) {
    const uint32_t tokens = demand_.sequence_tokens(context);
    const uint64_t held = at_.estimate.kv_tokens / tokens;
    const bool keeps_every_token = std::ranges::any_of(model_->states, [](const StateKind& kind) {
      return kind.window == 0 && !kind.is_recurrent() && !kind.is_of_tower();
    });
    if (at_.is_ruled_out() || !keeps_every_token || demand_.sequences() == 1 || held >= demand_.sequences())
      return;
    std::string finding = fmt::format(
        "Its KV cache holds {} sequences of {} tokens, and {} are asked for. The others wait their turn.",
        held, tokens, demand_.sequences());
    if (at_.estimate.kv_tokens >= uint64_t{demand_.sequences()} * kUsualContext) {
      at_.estimate.assumptions.push_back(
          fmt::format("Sequences have {} tokens on average. {}", kUsualContext, finding));
    } else {
      at_.estimate.conclude(Verdict::tight, std::move(finding));
    }
  }

  void describe_draft(const SpeculativePlan& planned) {
    if (const std::string speed = describe_forecast(planned); !speed.empty()) {
      return at_.estimate.assumptions.push_back(
          fmt::format("The speed is that of --speculate off. Guesses come from {}: expect {}.",
                      planned.with_copy ? describe_self_draft(planned) : "the draft", speed));
    }
    if (planned.with_copy && planned.with_copy->drafts_from_top_bytes) return;
    const CopySize copy = planned.with_copy ? size_of_copy(*planned.with_copy) : CopySize();
    at_.estimate.assumptions.push_back(fmt::format(
        "The weights include {}, which guesses tokens so that one pass gives several. The speed is that of "
        "--speculate off; a trained model usually does better.",
        planned.method == GuessMethod::mtp ? describe_self_draft(planned)
        : planned.with_copy
            ? fmt::format("a copy in {:.1f} bits ({})", copy.bits_per_weight, format_byte_size(copy.bytes))
            : "the draft"));
  }

  // `plain` is the plan without a draft.
  void report(const SpeculativePlan& planned, const ModelPlan& plain, uint64_t budget_bytes) {
    const Plan& plan = planned.plan;
    Estimate& estimate = at_.estimate;
    const ModelPlan& placed = plan.models[0];
    double gpu_seconds = 0;
    double gpu_bytes = 0;
    for (size_t site = 0; site < placed.gpu.gpus.size(); ++site) {
      const GpuShare& share = placed.gpu.gpus[site];
      const GpuModel& gpu = at_.target.gpus[site];
      estimate.devices.push_back({DeviceUse::Kind::gpu, gpu.name, gpu.total_bytes,
                                  share.weight_bytes + share.draft_bytes, share.state_bytes,
                                  share.scratch_bytes, share.pool_bytes + share.context_bytes});
      gpu_bytes += static_cast<double>(share.weight_bytes);
      gpu_seconds += static_cast<double>(share.weight_bytes) / (0.7 * gpu.bytes_per_second);
    }
    if (gpu_bytes > 0) bandwidths_.vram_bytes_per_second = gpu_bytes / gpu_seconds;
    if (plain.gpu.team.is_used()) bandwidths_.vram_bytes_per_second = team_bytes_per_second(plain, 0.7);
    // The plan counts a pass's bytes as the checkpoint has them, but a packed weight takes three quarters.
    if (plain.gpu.is_used() && !plain.gpu.team.is_used() && &model_->main_encoding() == &kBf16)
      bandwidths_.vram_bytes_per_second /= 1 - plain.gpu.costs->share_with_top_bytes(*model_) / 4;
    DeviceUse ram{DeviceUse::Kind::ram,
                  "RAM",
                  budget_bytes,
                  placed.resident_bytes + placed.expert_cache_bytes(),
                  placed.state_bytes,
                  placed.scratch.arena_bytes() + placed.stream_buffer_bytes() + placed.feature_bytes +
                      plan.workspace_bytes};
    for (const GpuShare& share : placed.gpu.gpus) {
      ram.weights_bytes += share.mapped_weight_bytes + share.mapped_expert_bytes;
      ram.kv_cache_bytes += share.mapped_state_bytes;
    }
    for (const ModelPlan& draft : std::span(plan.models).subspan(1)) {
      ram.weights_bytes += draft.resident_bytes;
      ram.kv_cache_bytes += draft.state_bytes;
    }
    for (size_t index = 0; index < shares_.size(); ++index) {
      const ModelPlan& side = shares_[index].plan.models[0];
      ram.weights_bytes += side.resident_bytes + side.expert_cache_bytes();
      ram.kv_cache_bytes += side.state_bytes;
      ram.activation_bytes += side.scratch.arena_bytes() + side.stream_buffer_bytes();
      estimate.assumptions.push_back(fmt::format(
          "{} runs on the processor, and takes {} of that RAM for texts of up to {} tokens{}.",
          side_options_[index].model, format_byte_size(shares_[index].bytes()), side.context_tokens,
          side.streamed_bytes_per_pass > 0 ? ", with weights that stream" : ""));
    }
    ram.overhead_bytes = plan.peak_bytes - ram.used_bytes();
    estimate.devices.push_back(ram);
    estimate.kv_tokens = at_.is_ruled_out() ? 0
                                            : uint64_t{std::ranges::max(placed.workload.state_pages(
                                                  *at_.model.description, placed.pass_rows))} *
                                                  kPageTokens;

    const DecodeSpeed speed = expected_decode_speed(plain, bandwidths_);
    estimate.tokens_per_second = model_->pooling ? 0 : speed.likely_tokens_per_second;
    const ThisMachine* const machine = at_.target.machine;
    estimate.is_band_measured = machine != nullptr && !placed.gpu.is_used();
    estimate.error_band = "snug never exceeds these figures. Its speed is within about 30%";
    if (placed.streamed_bytes_per_pass > 0 && (machine == nullptr || !machine->is_disk_measured))
      estimate.assumptions.push_back(
          fmt::format("The disk reads {:.1f} GB/s.", bandwidths_.disk_bytes_per_second / 1e9));
    if (machine == nullptr && placed.bytes_per_pass > 0)
      estimate.assumptions.push_back(
          fmt::format("{} cores read RAM at {:.0f} GB/s.", threads_, bandwidths_.ram_bytes_per_second / 1e9));
    if (placed.packed_weight_bytes > 0) {
      estimate.assumptions.emplace_back(
          "The bf16 weights pack into 12 bits, without loss, as trained ones do. Any that do not take more "
          "of the budget, or stream.");
    }
    if (placed.gpu.is_used())
      estimate.assumptions.emplace_back(
          "A GPU reaches 70% of its bandwidth. With a 1B model, an H100 reached only 29%.");
    if (placed.gpu.link_bytes_per_pass() > 0)
      estimate.assumptions.push_back(
          fmt::format("The link to a GPU carries {:.0f} GB/s.", placed.gpu.link_bytes_per_second / 1e9));
    const ModelDescription& whole = placed.workload.image_tokens > 0 && with_tower_ ? *with_tower_ : *model_;
    const ModelDescription& model = planned.with_copy ? *planned.with_copy : whole;
    if (const std::string tiers = describe_tiers(model, placed.gpu); !tiers.empty())
      estimate.assumptions.push_back(fmt::format("The {}.", tiers));
    if (const std::string experts = describe_expert_cache(model, placed.gpu); !experts.empty())
      estimate.assumptions.push_back(experts + ". Routing is taken to be even, which is the worst case.");
    if (const std::string state = describe_state_in_ram(placed.gpu); !state.empty())
      estimate.assumptions.push_back(state + ".");
    if (const std::string bits = describe_bits(model, placed.gpu); !bits.empty())
      estimate.assumptions.push_back(fmt::format("The answer's bits are {}.", bits));
    if (std::string why = why_vram_is_short(options_.overflow, placed.gpu); !why.empty())
      estimate.conclude(Verdict::does_not_fit, std::move(why));
    if (!at_.is_ruled_out())
      estimate.conclude(Verdict::fits, describe_placement(placed, planned.has_draft()));
  }

  static std::string describe_placement(const ModelPlan& placed, bool drafts) {
    const std::string memory = !placed.gpu.is_used() ? "RAM"
                               : placed.bytes_per_pass + placed.gpu.link_bytes_per_pass() == 0
                                   ? "VRAM"
                                   : "VRAM and RAM";
    if (placed.streamed_bytes_per_pass == 0) return fmt::format("All that a token needs lies in {}.", memory);
    return fmt::format("What {} cannot hold is read from the checkpoint: {}{} for each {}.", memory,
                       placed.expert_bytes_on_disk > 0 ? "up to " : "",
                       format_byte_size(placed.streamed_bytes_per_pass), drafts ? "pass" : "token");
  }

  // With as many weights streaming as it takes. A GPU could only add to these.
  void find_limits(uint32_t context) {
    const uint64_t driver_bytes = std::exchange(gpus_, {}).driver_bytes;
    serves_ = false;
    settings_.prompt_tokens = settings_.prompt_tokens.value_or(kShortPromptTokens);
    const auto fits = [&](uint32_t tokens, uint32_t sequences) {
      ModelOptions options = options_;
      options.context_tokens = tokens;
      options.concurrency = sequences;
      return smallest_budget_bytes(request_for(options), options.speculate) + driver_bytes <= ceiling_bytes_;
    };
    // To within a few percent, since each try is a plan.
    const auto most = [](uint32_t limit, const auto& works) {
      if (works(limit)) return limit;
      uint32_t good = 0;
      for (uint32_t bad = limit; bad - good > std::max(good / 32, 1U);) {
        const uint32_t trial = good == 0 ? std::max(bad / 8, 1U) : (good + bad) / 2;
        (works(trial) ? good : bad) = trial;
      }
      return good;
    };
    at_.estimate.longest_context =
        most(model_->context_limit, [&](uint32_t tokens) { return fits(tokens, 1); });
    at_.estimate.most_sequences = most(1024, [&](uint32_t sequences) { return fits(context, sequences); });
    if (at_.is_ruled_out()) return;
    at_.estimate.longest_context = std::max(at_.estimate.longest_context, context);
    const auto pooled =
        static_cast<uint32_t>(std::min<uint64_t>(at_.estimate.kv_tokens / context, options_.concurrency));
    at_.estimate.most_sequences = std::max({at_.estimate.most_sequences, pooled, 1U});
  }

  const Case& at_;
  Setup& settings_;
  const Advisor::ClientBytes& client_bytes_;
  ModelOptions options_;
  std::shared_ptr<const ModelDescription> model_;
  std::shared_ptr<const ModelDescription> with_tower_;
  std::unique_ptr<const ImageProcessor> processor_;
  std::optional<TowerDemand> tower_;  // Where images are wanted.
  Demand demand_;
  bool serves_ = false;
  TokenizerMemory tokenizer_;
  std::vector<ModelOptions> side_options_;
  std::vector<TokenizerMemory> side_tokenizers_;
  std::vector<SideShare> shares_;
  uint64_t budget_bytes_ = 0;
  uint64_t ceiling_bytes_ = 0;  // What a default budget grows to before it refuses.
  uint32_t threads_ = 1;
  GpuRequest gpus_;
  Bandwidths bandwidths_ = kTypicalBandwidths;
};

}  // namespace

void estimate_snug(const Case& at, const Advisor::ClientBytes& client_bytes, bool is_thorough) {
  if (!at.target.gpus.empty() && at.target.gpus[0].vendor == Vendor::apple) {
    at.rule_out("snug runs only on Linux. For a Mac, pass --engine llama.cpp or --engine ollama.");
  } else if (!at.model.description) {
    at.rule_out("snug cannot run this model: {}", at.model.why_unsupported);
  } else {
    return Snug(at, client_bytes).estimate(is_thorough);
  }
  at.finish();
}

}  // namespace snug::advise
