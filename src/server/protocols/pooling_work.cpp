#include "server/protocols/pooling_work.h"

#include "base/error.h"
#include "server/protocols/full_context.h"

namespace snug::server {
namespace {

constexpr uint64_t kMostTextBytes = 32 * kMiB;  // Other requests wait while these are tokenized.
constexpr uint64_t kMostPrefixBytes = 16 * kKiB;
constexpr uint64_t kWorkBytes = 8 * kKiB;  // Its coroutines and records.
// Its record, in a list that has just doubled, and the header of its tokens.
constexpr uint64_t kInputBytes = 3 * sizeof(PoolingInput) + 32;
constexpr uint64_t kBytesPerWrittenNumber = 48;  // In a text that has just doubled.

std::optional<std::string> read_text(const Fields& body, std::string_view name) {
  if (!body.has(name)) return std::nullopt;
  if (!body[name].is_string()) reject_field(name, "must be a string");
  return body[name].string();
}

InputOptions read_options(const Fields& body) {
  body.reject_unless("add_special_tokens", {true});
  body.reject_unless("truncation_side", {"right"});
  for (const std::string_view name : {"messages", "max_chunks_per_doc", "max_tokens_per_doc", "rank_fields",
                                      "chat_template", "chat_template_kwargs"})
    body.reject_unless(name, {});
  return {.prompt = read_text(body, body.spelling({"prompt", "instruction"})),
          .prompt_name = read_text(body, "prompt_name"),
          .truncates = body.flag(body.spelling({"truncate", "truncation"})).value_or(true),
          .most_tokens = body.count_or("truncate_prompt_tokens", 1, UINT32_MAX)};
}

}  // namespace

void add_pooling_models(const Context& context, std::vector<ServedModel>& models) {
  uint32_t index = 0;
  for (const PoolingWorker& worker : context.service.pooling().workers()) {
    const Model& model = worker.model();
    models.push_back(
        {model.options().is_side_model ? model.options().model : context.model_name,
         worker.pooling().is_classifier() ? ServedModel::Kind::reranker : ServedModel::Kind::embedder,
         index++, model.context_tokens()});
  }
}

Model* find_pooling_model(const Context& context, const Fields& body) {
  std::vector<ServedModel> models;
  add_pooling_models(context, models);
  for (const ServedModel& model : models) {
    if (body["model"].is_string() && model.name == body["model"].string())
      return &context.service.pooling().workers()[model.index].model();
  }
  return context.service.model().description().pooling ? &context.service.model() : nullptr;
}

PoolingWork::PoolingWork(const Context& context, const Fields& body, ServedModel::Kind kind)
    : context_(context),
      served_(resolve_model(context, body, kind)),
      worker_(context.service.pooling().workers()[served_.index]),
      lease_(std::make_shared<Ledger::Lease>(context.ledger)) {
  InputOptions options = read_options(body);
  prompt_bytes_ = options.prompt.value_or("").size();
  if (prompt_bytes_ > kMostPrefixBytes)
    reject_field("prompt", fmt::format("is longer than the limit of {}", format_byte_size(kMostPrefixBytes)));
  options.most_bytes = context.limits.text_bytes;
  encoder_.emplace(worker_.model(), options, full_context_tokens(context, worker_.model()));
  charge(kWorkBytes + std::max(pooling().width, hidden_width()) * kBytesPerWrittenNumber);
}

PoolingWork::~PoolingWork() {
  if (job_ == nullptr) return;
  if (job_->finished() == size()) context_.service.pooling().count_success(tokens_);
  job_->cancel();
  worker_.wake();
}

uint32_t PoolingWork::hidden_width() const {
  return worker_.model().description().stages.back().result().width;
}

void PoolingWork::count_text(uint64_t bytes) {
  text_bytes_ += prompt_bytes_ + bytes;
  if (text_bytes_ > kMostTextBytes) {
    throw Rejection{
        Rejection::Kind::too_large,
        fmt::format(
            "the texts have more than {}, with any prompt or query counted for each. Send fewer at once.",
            format_byte_size(kMostTextBytes))};
  }
}

void PoolingWork::charge(uint64_t bytes) {
  const uint64_t most_bytes = context_.limits.ledger_bytes - context_.limits.body_bytes;
  if (lease_->bytes() + bytes > most_bytes) {
    throw Rejection{
        Rejection::Kind::too_large,
        fmt::format("this request would take more than {}, which is the limit. Send fewer texts at once.",
                    format_byte_size(most_bytes))};
  }
  if (!lease_->resize(lease_->bytes() + bytes)) throw out_of_room();
}

void PoolingWork::add(PoolingInput input) {
  if (inputs_.size() == kMostInputs)
    throw Rejection{Rejection::Kind::invalid,
                    fmt::format("one request may hold at most {} texts.", kMostInputs)};
  if (input.tokens.size() > served_.context_tokens) {
    leave_for_more_memory(context_, fmt::format("a text has {} tokens, and the budget holds a context of {}.",
                                                input.tokens.size(), served_.context_tokens));
  }
  charge(kInputBytes + input.tokens.size() * sizeof(TokenId));
  tokens_ += input.tokens.size();
  inputs_.push_back(std::move(input));
}

void PoolingWork::add_text(const std::string& text, const std::string& name) {
  count_text(text.size());
  leave_if_too_long(context_, text.size());
  add(encoder_->encode(text, fmt::format("`{}`", name)));
}

void PoolingWork::add_pair(const std::string& first, const std::string& second, const std::string& name) {
  count_text(first.size() + second.size());
  leave_if_too_long(context_, std::max(first.size(), second.size()));
  add(encoder_->encode_pair(first, second, fmt::format("`{}`", name)));
}

void PoolingWork::add_tokens(const Json& list, const std::string& name) {
  add(encoder_->take(token_ids_of(list, name), fmt::format("`{}`", name)));
}

void PoolingWork::submit(bool gives_tokens) {
  encoder_.reset();
  const uint32_t width = gives_tokens ? hidden_width() : pooling().width;
  charge(PoolingJob::result_bytes(inputs_, width, gives_tokens));
  job_ = std::make_shared<PoolingJob>(std::move(inputs_), width, gives_tokens, lease_);
  if (!worker_.submit(job_)) throw queue_is_full();
}

Reply PoolingWork::until_finished(size_t index) const {
  while (job_->finished() <= index) {
    if (job_->failure() != nullptr)
      throw Rejection{.kind = Rejection::Kind::failed,
                      .message = *job_->failure(),
                      .is_engines_fault = job_->failed_with_pass()};
    co_yield Reply::Pause::for_engine;
  }
}

Reply PoolingWork::advance_to(size_t index) const {
  job_->release_before(index);
  // Half a job's room at a time, so that the engine's passes are full.
  if (job_->finished() <= index || index % ((job_->room() + 1) / 2) == 0) worker_.wake();
  return until_finished(index);
}

Json PoolingWork::usage() const {
  return Json::Object{{"prompt_tokens", tokens_}, {"total_tokens", tokens_}};
}

}  // namespace snug::server
