#include "api/model.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "api/answer_writer.h"
#include "api/planning/packing_overrun.h"
#include "api/planning/startup_lines.h"
#include "backend/cpu/probes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "engine/generation.h"
#include "engine/speculation/speculator.h"
#include "models/architectures.h"

namespace snug {

namespace {

WeightFiles open_files(const std::vector<StampedPath>& paths) {
  WeightFiles files;
  for (const StampedPath& path : paths) files.push_back(std::make_unique<UncachedFile>(path));
  return files;
}

}  // namespace

struct Model::Engine {
  Engine(const ModelDescription& model, const Plan& plan, const cpu::Kernels& kernels, WeightFiles files,
         Reporter& reporter, std::span<gpu::Accelerator* const> accelerators)
      : gpus(accelerators),
        device(cpu::kernels_for_model(kernels, model), plan.threads),
        runner(model, plan.models[0], std::move(files), device, reporter, gpus),
        sequence(runner.new_sequence()),
        sampler(model.vocabulary_size) {}

  void start_speculating(const SpeculativePlan& planned, const GpuRequest& gpu_request, bool insists) {
    const auto cost_of = [&](const Runner& of, Part part) {
      return PassCost(of.model(), part, of.plan(), gpu_request, planned.plan.threads, kTypicalBandwidths);
    };
    // A GPU rounds by the size of the pass, which must therefore not depend on a clock.
    Speculator::Settings settings{.check_cost = cost_of(runner, Part::decoder),
                                  .is_timed = !runner.plan().gpu.is_used(),
                                  .insists = insists};
    if (draft_runner || planned.with_copy) {
      settings.draft_runner = draft_runner ? &*draft_runner : &runner;
      settings.draft_cost = cost_of(*settings.draft_runner, draft_runner ? Part::decoder : Part::draft);
    }
    speculator.emplace(runner, sampler, settings);
  }

  double measure_gpu_seconds(uint32_t rows) {
    double seconds = 0;
    for (gpu::Accelerator* const gpu : gpus) seconds += gpu != nullptr ? gpu->measure_pass_seconds(rows) : 0;
    return seconds;
  }

  Bandwidths measure_bandwidths(double seconds, bool with_disk) {
    const auto gpu_bytes = static_cast<double>(runner.plan().gpu_bytes_per_pass);
    return {cpu::measure_ram_bytes_per_second(device, runner.weights().resident_memory(), seconds / 4),
            with_disk ? runner.weights().measure_disk_bytes_per_second(seconds) : 0,
            gpu_bytes > 0 ? gpu_bytes / measure_gpu_seconds(1) : 0};
  }

  std::span<gpu::Accelerator* const> gpus;
  cpu::Device device;
  Runner runner;
  Sequence sequence;
  Sampler sampler;
  std::optional<Runner> draft_runner;
  std::optional<Speculator> speculator;
};

Model::Model(ModelOptions options, Reporter& reporter)
    : options_(std::move(options)),
      reporter_(reporter),
      kernels_(cpu::choose_kernels()),
      budget_(options_.ram_bytes, find_free_memory()),
      gpus_(options_, reporter),
      sizing_{description_, options_, options_.threads ? *options_.threads : count_usable_cores()},
      location_(locate_model(
          options_.model, reporter,
          [this](const ModelHeaders& headers, uint64_t bytes) { announce_download(headers, bytes); })),
      encoder_(location_.folder) {
  sizing_.uses_hub = location_.from_hub;
  auto [config, checkpoint] = read_config(location_);
  if (!checkpoint) {
    // An unsupported model is refused as that, before its files are looked at.
    Reporter silent;
    describe_model(config, nullptr, silent);
    checkpoint = read_checkpoint(location_.weights);
  }
  description_ = describe_model(config, &*checkpoint, reporter);
  apply_lossy_options(description_, options_.narrowing, reporter);
  description_.has_q8_cache = options_.has_q8_cache;
  files_ = std::move(checkpoint->stamped_files);
  defaults_.emplace(location_.folder, config, reporter);
  if (defaults_->decoder_start_token() >= description_.vocabulary_size && description_.has_encoder()) {
    refuse("{}: decoder_start_token_id is {}, which is beyond the vocabulary. Correct it.", location_.folder,
           defaults_->decoder_start_token());
  }
  if (options_.prefill_chunk && description_.has_encoder()) {
    reporter.warn("--prefill-chunk has no effect here: an encoder reads the whole prompt in one pass.");
  }
  if (options_.lowers_context && options_.context_tokens > description_.context_limit) {
    reporter.warn(fmt::format("the context is lowered from {} tokens to the model's limit, {}.",
                              *options_.context_tokens, description_.context_limit));
    options_.context_tokens = description_.context_limit;
  }
  if (options_.context_tokens > description_.context_limit) {
    refuse("--context is {}, but the model's limit is {} tokens ({}). Pass that or less.",
           *options_.context_tokens, description_.context_limit, config.path());
  }
  if (wants_draft(options_, description_, reporter)) {
    draft_ = open_draft(*options_.draft, description_, reporter);
    sizing_.draft = &draft_->description;
    sizing_.uses_hub = sizing_.uses_hub || draft_->is_from_hub;
    sizing_.downloads_weights = sizing_.downloads_weights || draft_->was_downloaded;
  }
  // Afresh: a download takes time, and onto tmpfs it takes memory too.
  budget_ = Budget(options_.ram_bytes, find_free_memory());
  budget_.warn_if_lowered(reporter);
  open_gpus();
}

Model::~Model() = default;

void Model::open_gpus() {
  gpus_.open(budget_);
  sizing_.gpus = gpus_.request();
}

void Model::announce_download(const ModelHeaders& headers, uint64_t bytes) {
  Reporter silent;
  description_ = describe_model(headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr, silent);
  narrow(description_, options_.narrowing);
  description_.has_q8_cache = options_.has_q8_cache;
  sizing_.uses_hub = sizing_.downloads_weights = true;
  open_gpus();
  const std::optional<Plan> plan = make_plan(sizing_.for_prompt(32, 0, std::nullopt), budget_.bytes());
  reporter_.note(download_line(options_.model, bytes, plan, budget_.bytes()));
}

std::string_view Model::kernel_name() const { return cpu::kernels_for_model(kernels_, description_).name; }

void Model::use_tokenizer(const Request& request, const std::function<void()>& use) {
  const bool is_needed =
      !std::holds_alternative<std::vector<TokenId>>(request.prompt) || !request.stops.empty();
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
  if (const TokenId highest = std::ranges::max(tokens); highest >= description_.vocabulary_size) {
    refuse(
        "the prompt holds the token id {}, but the model's vocabulary has {} entries ({}). Check the ids, or "
        "that the tokenizer belongs to this model.",
        highest, description_.vocabulary_size, location_.config_path());
  }
  if (tokens.size() + request.max_new_tokens.value_or(1) <= context_tokens) return;
  const bool is_models = context_tokens == description_.context_limit;
  const std::string limit = is_models ? fmt::format("the model's context is {} tokens ({})", context_tokens,
                                                    location_.config_path())
                                      : fmt::format("the context is {} tokens", context_tokens);
  const std::string_view or_raise = is_models ? "" : ", or raise --context";
  if (tokens.size() >= context_tokens) {
    refuse("the prompt has {} tokens, but {}, answer included. Shorten the prompt{}.", tokens.size(), limit,
           or_raise);
  }
  refuse("the prompt has {} tokens and --max-new-tokens is {}, but {}. Pass --max-new-tokens {} or less{}.",
         tokens.size(), *request.max_new_tokens, limit, context_tokens - tokens.size(), or_raise);
}

void Model::require_room(PlanRequest request) {
  const uint32_t context = request.models[0].workload.context_tokens;
  uint64_t floor_bytes = smallest_budget_bytes(request, options_.speculate);
  const uint64_t driver_bytes = std::exchange(request.gpus, {}).driver_bytes;
  bool has_driver = driver_bytes > 0;
  if (has_driver && !budget_.could_hold(floor_bytes)) {
    const uint64_t cpu_floor_bytes = smallest_budget_bytes(request, options_.speculate);
    has_driver = cpu_floor_bytes > floor_bytes || !gpus_.give_up(budget_);
    // The driver will not take just the same on the next run.
    floor_bytes = has_driver ? floor_bytes + driver_bytes / 8 : cpu_floor_bytes;
  }
  std::string_view advice =
      context > 128 ? ", or shorten the context with --max-new-tokens or --context" : "";
  if (has_driver) advice = ", or pass --device cpu, which needs no driver";
  if (draft_) advice = ", or leave out --draft, which is held whole";
  if (options_.speculate == Speculate::self)
    advice = ", or leave out --speculate self, whose copy is held whole";
  budget_.require(floor_bytes, fmt::format("{} with a context of {} tokens", options_.model, context),
                  advice);
}

void Model::load_for(const Request& request) {
  static_cast<void>(defaults_->resolve(request.sampling));
  use_tokenizer(request, [&] { sizing_.tokenizer = Tokenizer::measure(location_.folder); });
  const auto* const ids = std::get_if<std::vector<TokenId>>(&request.prompt);
  if (ids != nullptr) check_prompt(*ids, request, sizing_.longest_context());
  const uint64_t prompt_bytes = PromptEncoder::size_bytes(request.prompt);
  const auto sized_for = [&](size_t tokens) {
    return sizing_.for_prompt(tokens, prompt_bytes, request.max_new_tokens);
  };

  // If even tokenizing would overrun the budget, refuse with a floor that counts a token for each byte.
  // But no process at all fits below kProgramBytes, so then the exact floor might as well be found.
  const uint64_t startup_bytes = kProgramBytes + sized_for(1).startup_bytes;
  const bool is_hopeless = budget_.bytes() < kProgramBytes && startup_bytes <= budget_.free_bytes();
  if (!budget_.could_hold(startup_bytes) && !is_hopeless) {
    require_room(sized_for(ids != nullptr ? ids->size() : encoder_.text_of(request.prompt).size() + 8));
  }

  encoded_prompt_ = encoder_.encode(request.prompt);
  check_prompt(*encoded_prompt_, request, sizing_.longest_context());
  load(sized_for(encoded_prompt_->size()), request);
}

void Model::load_for_chat(const Request& settings) {
  static_cast<void>(defaults_->resolve(settings.sampling));
  use_tokenizer({}, [&] { sizing_.tokenizer = Tokenizer::measure(location_.folder); });
  const PlanRequest plan_request = sizing_.for_chat(settings.max_new_tokens, budget_.bytes());
  usual_new_tokens_ = plan_request.models[0].workload.context_tokens;
  if (settings.max_new_tokens >= usual_new_tokens_) {
    refuse("--max-new-tokens is {}, which leaves no room for a prompt in a context of {} tokens. Pass less.",
           *settings.max_new_tokens, usual_new_tokens_);
  }
  load(plan_request, {});
}

void Model::load_for_serving(const ClientBytes& client_bytes) {
  use_tokenizer({}, [&] { sizing_.tokenizer = Tokenizer::measure(location_.folder); });
  load(sizing_.for_serving(client_bytes, budget_.bytes()), {});
}

void Model::load_for_scoring() {
  if (description_.has_encoder()) {
    refuse(
        "{}: this model has an encoder, so it gives no probability to a text by itself. Use a decoder-only "
        "model.",
        options_.model);
  }
  use_tokenizer({}, [&] { sizing_.tokenizer = Tokenizer::measure(location_.folder); });
  options_.speculate = Speculate::off;
  load(sizing_.for_scoring(budget_.bytes()), {});
}

bool Model::try_to_load(PlanRequest& plan_request) {
  plan_request.gpus = gpus_.request();
  require_room(plan_request);
  plan_request.gpus = gpus_.request();
  // The GPUs let go of the last try's description only in start().
  SpeculativePlan last_try =
      std::exchange(planned_, *make_plan(plan_request, options_.speculate, budget_.bytes()));
  const ModelDescription& model = planned_.with_copy ? *planned_.with_copy : description_;
  const ModelPlan& placed = plan().models[0];
  if (!gpus_.start(model, placed.gpu)) return false;
  last_try = {};
  WeightFiles files = open_files(files_);
  gpus_.warn_of_unused(placed.gpu);
  for (const std::string& line : placement_lines(options_.model, model, plan(), budget_, gpus_.found()))
    reporter_.note(line);
  if (const std::string line = guess_line(planned_, options_.draft); !line.empty()) reporter_.note(line);

  offers_ = placed.streamed_bytes_per_pass > 0 && !draft_
                ? LossyOffers(description_, options_.narrowing, plan_request, budget_.bytes())
                : LossyOffers();
  malloc_trim(0);  // What start-up freed must really be gone before the arenas fill the budget.
  try {
    engine_ =
        std::make_unique<Engine>(model, plan(), kernels_, std::move(files), reporter_, gpus_.accelerators());
  } catch (const gpu::MisplacedTrust& finding) {
    gpus_.distrust(finding);
  }
  return engine_ != nullptr;
}

void Model::load(PlanRequest plan_request, const Request& request) {
  require_room(plan_request);
  use_tokenizer(request, [&] { encoder_.tokenizer(); });
  workload_ = plan_request.models[0].workload;
  while (!try_to_load(plan_request)) {
  }
  add_overrun(engine_->runner.weights().overrun(), planned_.plan.models[0], planned_.plan, reporter_);
  if (planned_.method == GuessMethod::draft_model) {
    engine_->draft_runner.emplace(draft_->description, plan().models[1], open_files(draft_->files),
                                  engine_->device, reporter_);
    add_overrun(engine_->draft_runner->weights().overrun(), planned_.plan.models[1], planned_.plan,
                reporter_);
  }
  if (planned_.method != GuessMethod::off)
    engine_->start_speculating(planned_, gpus_.request(), options_.speculate != Speculate::automatic);
  const ModelPlan& placed = plan().models[0];
  const double probe_seconds = std::min(0.1, static_cast<double>(placed.bytes_per_pass) / 4e9);
  const Bandwidths bandwidths =
      engine_->measure_bandwidths(probe_seconds, placed.streamed_bytes_per_pass > 0);
  reporter_.note(speed_line(planned_, bandwidths, kernel_name()));
  if (const std::string line = std::exchange(offers_, {}).line(bandwidths); !line.empty())
    reporter_.note(line);
}

MachineLimits Model::measure_limits() {
  return {engine_->measure_bandwidths(1.0, true),
          cpu::measure_flops(engine_->device, description_.main_encoding(), 0.25),
          engine_->measure_gpu_seconds(plan().models[0].pass_rows), engine_->measure_gpu_seconds(1)};
}

Runner& Model::runner() { return engine_->runner; }

Sequence& Model::sequence() { return engine_->sequence; }

Sampler& Model::sampler() { return engine_->sampler; }

Speculator* Model::speculator() { return engine_->speculator ? &*engine_->speculator : nullptr; }

std::vector<TokenId> Model::end_tokens(const Request& request) {
  std::vector<TokenId> tokens = request.stop_tokens;
  if (request.ignore_eos) return tokens;
  tokens.insert(tokens.end(), defaults_->eos_tokens().begin(), defaults_->eos_tokens().end());
  // A chat template ends each turn with the tokenizer's own token, which some configs leave out.
  if (std::holds_alternative<Messages>(request.prompt) && encoder_.tokenizer().eos_token())
    tokens.push_back(*encoder_.tokenizer().eos_token());
  std::ranges::copy(encoder_.format_for(request.prompt).end_tokens, std::back_inserter(tokens));
  return tokens;
}

Answer Model::generate(const Request& request, const OnToken& on_token) {
  const Stopwatch stopwatch;
  const Sampling sampling = defaults_->resolve(request.sampling);
  Answer answer;
  answer.prompt_tokens = encoded_prompt_ ? std::move(*encoded_prompt_) : encoder_.encode(request.prompt);
  encoded_prompt_.reset();
  check_prompt(answer.prompt_tokens, request, context_tokens());
  const size_t most_tokens = request.max_new_tokens.value_or(
      std::min<size_t>(usual_new_tokens_, context_tokens() - answer.prompt_tokens.size()));

  std::span<const TokenId> start = answer.prompt_tokens;
  const TokenId decoder_start = defaults_->decoder_start_token();
  if (description_.has_encoder()) {
    if (answer.prompt_tokens.size() > workload_.encoder_tokens || most_tokens > workload_.decoder_tokens) {
      refuse("the model was loaded for a prompt of {} tokens and an answer of {}. Ask for no more than that.",
             workload_.encoder_tokens, workload_.decoder_tokens);
    }
    const Step step{&engine_->sequence, answer.prompt_tokens};
    engine_->runner.encode({&step, 1});
    start = {&decoder_start, 1};
  }
  const std::vector<TokenId> ends = end_tokens(request);
  AnswerWriter writer(answer, makes_text_ ? &encoder_.tokenizer() : nullptr, start, request,
                      encoder_.format_for(request.prompt), ends);
  Generation generation(engine_->runner, engine_->sequence, engine_->sampler, start, sampling,
                        {speculator(), most_tokens, ends,
                         description_.has_encoder() ? answer.prompt_tokens : std::span<const TokenId>()});
  while (answer.tokens.size() < most_tokens && !writer.has_ended()) {
    const Choice choice = generation.next();
    if (answer.tokens.empty()) answer.prefill_seconds = stopwatch.seconds();
    on_token(writer.add(choice), choice.token);
  }
  answer.decode_seconds = stopwatch.seconds() - answer.prefill_seconds;
  on_token(writer.finish(), std::nullopt);
  return answer;
}

}  // namespace snug
