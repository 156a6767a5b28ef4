#include "server/host.h"

#include "base/error.h"
#include "checkpoint/model_path.h"
#include "server/adapter_contexts.h"
#include "server/protocols/pooling_tasks.h"

namespace snug::server {
namespace {

ModelOptions options_for(const Settings& settings) {
  ModelOptions options = settings.model;
  options.chat.may_change_lists = true;  // Kimi's templates in GGUF files do so to pair calls with results.
  options.images = options.image_tokens == 0U ? ImageUse::none : ImageUse::if_room;
  const pooling::Task* const task = pooling::find_task(settings.task);
  if (task != nullptr && !(task->gives_scores ? options.reranker : options.embedder)) options.pools = true;
  return options;
}

bool has_usable_template(Model& model, Reporter& reporter) {
  try {
    return model.encoder().has_template();
  } catch (const Error& error) {
    reporter.warn(fmt::format("chat requests will be refused: {}", error.what()));
    return false;
  }
}

Json read_task_settings(const Model& model, const std::string& task) {
  const std::string path = join_path(model.folder(), "config.json");
  if (task.empty() || !model_path::is_file(path)) return {};
  const Config own = Config::read(path)
                         .section("task_specific_params")
                         .section(task == "translation" ? "translation_en_to_de" : task);
  // The server keeps them. Real ones take a few hundred bytes.
  if (own.values().dump().size() > 16 * kKiB)
    refuse("{}: task_specific_params is larger than the limit of 16 KiB. Remove it.", path);
  try {
    const Fields fields(own.values(), task);
    reject_unsupported_settings(fields, fields.flag("do_sample").value_or(model.defaults().samples()));
    GenerationSettings().take(fields, model.description().vocabulary_size);
  } catch (const BadField& field) {
    refuse("{}: in task_specific_params, '{}' {}.", path, field.name, field.complaint);
  }
  return own.values();
}

}  // namespace

Host::Host(const Settings& settings, const LimitsFor& limits_for, Ledger& ledger, Reporter& reporter,
           std::function<void(const Job&)> on_end, std::function<void()> on_progress)
    : model_(options_for(settings), reporter) {
  pooling::check_task(settings, model_.description());
  const bool has_template = has_usable_template(model_, reporter);
  Json task_settings = read_task_settings(model_, settings.task);
  const uint32_t vocabulary_size = model_.description().vocabulary_size;
  model_.load_for_serving([&](uint32_t context_tokens) {
    return limits_for(context_tokens, model_.concurrency()).total_bytes(vocabulary_size);
  });
  PromptEncoder& encoder = model_.encoder();
  service_.emplace(model_, encoder.format_for(has_template ? Prompt(Messages()) : Prompt()),
                   settings.most_waiting, reporter, std::move(on_end), std::move(on_progress));
  context_.emplace(Context{
      settings, *service_,
      limits_for(model_.context_tokens(), model_.concurrency()).with_images(model_.image_room_bytes()),
      ledger, settings.served_name.empty() ? settings.model.model : settings.served_name, has_template,
      has_template ? MessageAdapter(*encoder.chat_template(), service_->format().calls) : MessageAdapter(),
      std::move(task_settings)});
  context_->responses = &responses_.emplace(context_->limits.stored_bytes);
  add_adapter_contexts(*context_);
  ledger.set_limit(context_->limits.ledger_bytes);
}

}  // namespace snug::server
