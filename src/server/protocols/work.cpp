#include "server/protocols/work.h"

#include <algorithm>

#include "api/requests/job_order.h"
#include "api/requests/prompt_images.h"
#include "base/error.h"
#include "server/protocols/full_context.h"

namespace snug::server {
namespace {

using Kind = Rejection::Kind;

// The coroutines that write its answer, and two streams of text: the engine's and the client's.
constexpr uint64_t kJobBytes = 14 * kKiB;

// Refuses images that could never have room beside the longest body.
void check_image_room(const Context& context, const ImageTotals& images) {
  const uint64_t bytes = images.view_bytes + images.working_bytes;
  const uint64_t most_bytes = context.limits.ledger_bytes - context.limits.body_bytes;
  if (bytes <= most_bytes) return;
  throw Rejection{
      Kind::too_large,
      fmt::format("decoding the images would take {}, and this server has {} for that. Send fewer or smaller "
                  "ones, or baseline JPEGs, which take least; or start it with more --ram.",
                  format_byte_size(bytes), format_byte_size(most_bytes))};
}

std::string outgrows_context(const Context& context) {
  return fmt::format("its prompt and answer outgrow the context of {} tokens that the budget holds.",
                     context.service.model().context_tokens());
}

// Most answers end well before their limit, so a request is tried in what a short context has room for.
void try_in_short_context(const Context& context, uint64_t prompt_tokens, Request& request) {
  const Model& model = context.service.model();
  const uint64_t wanted = request.max_new_tokens.value_or(model.usual_new_tokens());
  if (!has_short_context(context) || prompt_tokens + wanted <= model.context_tokens()) return;
  // The limit has a part in which beam wins, even if that one ends sooner.
  if (prompt_tokens >= model.context_tokens() || request.generation->beams.count > 1)
    leave_for_more_memory(context, outgrows_context(context));
  request.max_new_tokens = static_cast<uint32_t>(model.context_tokens() - prompt_tokens);
}

}  // namespace

void check_prompt_size(const Context& context, uint64_t bytes) {
  if (bytes <= context.limits.text_bytes) return;
  leave_if_too_long(context, bytes);
  throw Rejection{
      Kind::invalid,
      fmt::format(
          "prompt is too long: it has {} bytes, and the limit is {}, since this model's maximum context "
          "length is {} tokens. Shorten it.",
          bytes, context.limits.text_bytes, full_context_tokens(context)),
      "", "context_length_exceeded"};  // Agents shorten their history on these words, or on this code.
}

std::vector<TokenId> encode(const Context& context, const Prompt& prompt) {
  check_prompt_size(context, PromptEncoder::size_bytes(prompt));
  PromptEncoder& encoder = context.encoder();
  if (!std::holds_alternative<Messages>(prompt)) return encoder.encode(prompt);
  if (!context.has_chat_template)
    reject_field("messages", "cannot be used, since this model has no chat template. Send it plain text");
  // A template may repeat what it is given.
  const std::string text = encoder.text_of(prompt);
  check_prompt_size(context, text.size());
  return encoder.encode(prompt, text);
}

Work::Work(const Context& context, Dialect dialect)
    : context_(context),
      dialect_(dialect),
      lease_(std::make_shared<Ledger::Lease>(context.ledger)),
      rules_(context.service.model().defaults().settings().rules.get()) {
  if (context.service.model().description().pooling)
    throw Rejection{Kind::invalid,
                    "this server's model generates no text. Use /v1/embeddings, /v1/rerank or /classify."};
}

Work::~Work() {
  for (const std::shared_ptr<Job>& job : all_jobs_) job->cancel();
}

void Work::cut(const Request& request, std::vector<TokenId>& prompt, uint32_t kept, const Fit& fit) const {
  if (prompt.size() <= kept) return;
  const auto* const raw = std::get_if<RawText>(&request.prompt);
  const bool has_special = fit.keeps_special_tokens && raw != nullptr && raw->adds_special_tokens;
  const size_t special = has_special ? tokenizer().encode("", true).size() : 0;
  size_t outside = 0;  // The special tokens at the end that is cut.
  if (special > 0 && special <= kept)
    outside = fit.cuts_end ? special - tokenizer().start_tokens().size() : tokenizer().start_tokens().size();
  const auto first = prompt.begin() + static_cast<ptrdiff_t>(fit.cuts_end ? kept - outside : outside);
  prompt.erase(first, first + (std::ssize(prompt) - kept));
}

void Work::fit_to_context(Request& request, std::vector<TokenId>& prompt, const Fit& fit) const {
  const uint32_t context = full_context_tokens(context_);
  const uint32_t most_input = std::min(context - 1, context_.settings.most_input_tokens.value_or(context));
  const uint32_t room =
      std::min(most_input, context - std::min(context - 1, request.max_new_tokens.value_or(context / 4)));
  cut(request, prompt, fit.leaves_room ? room : fit.most_tokens.value_or(UINT32_MAX), fit);
  prompt.shrink_to_fit();

  const uint64_t given = prompt.size();
  const uint64_t wanted = request.max_new_tokens.value_or(1);
  const bool is_tgi = dialect_ == Dialect::tgi;
  if (given + wanted > context) {
    throw Rejection{Kind::invalid, is_tgi ? fmt::format("`inputs` tokens + `max_new_tokens` must be <= {}. "
                                                        "Given: {} `inputs` tokens and {} `max_new_tokens`",
                                                        context, given, wanted)
                                          : fmt::format("This model's maximum context length is {} tokens. "
                                                        "However, you requested {} tokens ({} in the "
                                                        "prompt, {} in the answer). Shorten one of them.",
                                                        context, given + wanted, given, wanted)};
  }
  if (given > context_.settings.most_input_tokens.value_or(context))
    reject_field(is_tgi ? "inputs" : "prompt",
                 fmt::format("must have less than {} tokens. Given: {}", most_input, given));
  if (fit.adjust) fit.adjust(static_cast<uint32_t>(given), request);
}

void Work::charge(uint64_t bytes) {
  const uint64_t total_bytes = lease_->bytes() + bytes;
  const uint64_t most_bytes = context_.limits.ledger_bytes - context_.limits.body_bytes;
  if (total_bytes > most_bytes) {
    throw Rejection{
        Kind::too_large,
        fmt::format("the results of this request could take more than {}, which is the limit. Ask for "
                    "fewer answers, tokens or log-probabilities at once.",
                    format_byte_size(most_bytes))};
  }
  if (!lease_->resize(total_bytes)) throw out_of_room();
}

void Work::add(Request request, uint32_t count, bool keeps_text, const Fit& fit) {
  std::vector<TokenId> prompt = encode(context_, request.prompt);
  add(std::move(request), std::move(prompt), count, keeps_text, fit);
}

void Work::add(Request request, std::vector<TokenId> prompt, uint32_t count, bool keeps_text,
               const Fit& fit) {
  if (jobs_.size() + count > kMostSequences)
    throw Rejection{Kind::invalid,
                    fmt::format("one request may ask for at most {} answers in all.", kMostSequences)};
  const uint32_t beams = request.generation->beams.count;
  if (beams > 1 && count > beams)
    reject_field("num_beams", fmt::format("must be at least the number of answers, {}", count));
  request.adapter = context_.lora;
  fit_to_context(request, prompt, fit);
  try_in_short_context(context_, prompt.size(), request);
  const ImageTotals images(images_of(request.prompt));
  check_image_room(context_, images);
  charge(images.view_bytes);
  Ledger::Lease decoding(context_.ledger);
  if (!decoding.resize(images.working_bytes)) throw out_of_room();
  JobOrder order = context_.service.make_order(request, std::move(prompt));
  static_cast<void>(decoding.resize(0));

  const auto* const raw = std::get_if<RawText>(&request.prompt);
  uint64_t stop_bytes = 0;
  for (const auto* stops : {&request.stops, &request.generation->stop_strings}) {
    for (const std::string& stop : *stops) stop_bytes += stop.size() + sizeof(std::string);
  }
  const uint64_t token_bytes = 8 * tokenizer().longest_token_bytes();
  charge((keeps_text && raw != nullptr ? raw->text.size() : 0) + count * (kJobBytes + token_bytes) +
         std::max(count, beams) * (Job::bytes_for(order) + 5 * stop_bytes));
  if (order.rules && order.rules.get() != rules_) {
    rules_ = order.rules.get();
    charge(rules_->bytes());
  }
  if (order.constraint)
    charge(order.constraint->bytes() +
           (texts_.empty() && request.grammar ? request.grammar->held_bytes() : 0));
  texts_.push_back(keeps_text && raw != nullptr ? raw->text : "");
  stops_ = std::move(request.stops);
  std::ranges::copy(request.generation->stop_strings, std::back_inserter(stops_));
  const Jobs jobs = make_jobs(std::move(order), count, lease_);
  jobs_.insert(jobs_.end(), jobs.begin(), jobs.begin() + count);
  all_jobs_.insert(all_jobs_.end(), jobs.begin(), jobs.end());
}

void Work::submit() {
  if (!context_.service.submit(all_jobs_)) throw queue_is_full();
}

void Work::throw_if_failed() const {
  for (const std::shared_ptr<Job>& job : jobs_) {
    if (job->progress().ending == Ending::failed)
      throw Rejection{
          .kind = Kind::failed, .message = job->failure, .is_engines_fault = job->failed_with_pass};
  }
}

uint64_t Work::progress_count() const {
  uint64_t count = 0;
  for (const std::shared_ptr<Job>& job : jobs_) {
    const Job::Progress progress = job->progress();
    count += progress.new_tokens + (progress.ending == Ending::none ? 0 : 1);
  }
  return count;
}

Reply Work::until_ended() const {
  for (const std::shared_ptr<Job>& job : jobs_) {
    while (job->progress().ending == Ending::none) co_yield Reply::Pause::for_engine;
  }
  throw_if_failed();
  const auto fills_context = [&](const std::shared_ptr<Job>& job) {
    return job->order().prompt.size() + job->progress().new_tokens >=
           context_.service.model().context_tokens();
  };
  if (has_short_context(context_) && std::ranges::any_of(jobs_, fills_context))
    leave_for_more_memory(context_, outgrows_context(context_));
}

AnswerReader Work::reader(size_t index, bool keeps_stop, const Markers* markers) const {
  return {job(index), &tokenizer(), keeps_stop ? std::vector<std::string>() : stops_, markers};
}

}  // namespace snug::server
