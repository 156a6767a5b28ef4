#include "api/opening/opened_model.h"

#include "api/opening/adapters.h"
#include "api/opening/lossy_options.h"
#include "api/planning/tower_sizing.h"
#include "base/error.h"
#include "checkpoint/model_path.h"
#include "checkpoint/modules.h"
#include "models/architectures.h"

namespace snug {

OpenedModel::OpenedModel(ModelOptions& options, Reporter& reporter, const OnDownload& on_download)
    : OpenedModel(locate_model(options.model, reporter,
                               [&](const ModelHeaders& headers, uint64_t bytes) {
                                 Reporter silent;
                                 ModelDescription model = describe_model(
                                     headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr,
                                     silent, insists_on_images(options), options.pools);
                                 std::vector<StampedPath> unused;
                                 OpenedAdapters(options.adapters, "", reporter)
                                     .add_to(model, headers.config, headers.checkpoint.has_value(), unused,
                                             silent);
                                 narrow(model, options.narrowing);
                                 model.has_q8_cache = options.has_q8_cache;
                                 on_download(model, bytes);
                               }),
                  options, reporter) {}

OpenedModel::OpenedModel(ModelLocation place, ModelOptions& options, Reporter& reporter)
    : location(std::move(place)) {
  auto [config, checkpoint] = read_config(location);
  if (!checkpoint) {
    // An unsupported model is refused as that, before its files are looked at.
    Reporter silent;
    describe_model(config, nullptr, silent, false, options.pools);
    checkpoint = read_checkpoint(location.weights);
    add_module_weights(location.folder, *checkpoint);
  }
  description = describe_model(config, &*checkpoint, reporter, insists_on_images(options), options.pools);
  OpenedAdapters adapters(options.adapters, location.adapter, reporter);
  adapters.add_to(description, config, location.is_gguf, checkpoint->stamped_files, reporter);
  adapter_folders = adapters.folders();
  location.from_hub = location.from_hub || adapters.uses_hub();
  apply_lossy_options(description, options.narrowing, reporter);
  description.has_q8_cache = options.has_q8_cache;
  files = std::move(checkpoint->stamped_files);
  const bool has_own_defaults = !adapter_folders[0].empty() &&
                                model_path::is_file(join_path(adapter_folders[0], "generation_config.json"));
  defaults.emplace(has_own_defaults ? adapter_folders[0] : location.folder, config,
                   description.vocabulary_size);
  if (defaults->decoder_start_token() >= description.vocabulary_size && description.has_encoder()) {
    refuse("{}: decoder_start_token_id is {}, which is beyond the vocabulary. Correct it.", location.folder,
           defaults->decoder_start_token());
  }
  if (options.prefill_chunk && description.has_encoder()) {
    reporter.warn("--prefill-chunk has no effect here: an encoder reads the whole prompt in one pass.");
  }
  if (options.lowers_context && options.context_tokens > description.context_limit) {
    reporter.warn(fmt::format("the context is lowered from {} tokens to the model's limit, {}.",
                              *options.context_tokens, description.context_limit));
    options.context_tokens = description.context_limit;
  }
  if (options.context_tokens > description.context_limit) {
    refuse("--context is {}, but the model's limit is {} tokens ({}). Pass that or less.",
           *options.context_tokens, description.context_limit, config.path());
  }
  if (wants_draft(options, description, reporter)) draft = open_draft(*options.draft, description, reporter);
}

}  // namespace snug
