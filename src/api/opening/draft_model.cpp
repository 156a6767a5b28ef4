#include "api/opening/draft_model.h"

#include "api/opening/locate.h"
#include "api/planning/backend_choice.h"
#include "base/error.h"
#include "graph/mtp.h"
#include "models/architectures.h"
#include "plan/speculation.h"

namespace snug {

void check_draft(const std::string& name, const ModelDescription& draft, const ModelDescription& model) {
  // Models of one family pad their vocabulary to different sizes.
  constexpr uint32_t kMostVocabularyGap = 1024;
  const auto [fewer, more] = std::minmax(model.vocabulary_size, draft.vocabulary_size);
  if (more - fewer > std::min(kMostVocabularyGap, more / 8)) {
    refuse(
        "--draft: {} has a vocabulary of {} tokens, and the model one of {}. Name a draft with the same "
        "tokenizer.",
        name, draft.vocabulary_size, model.vocabulary_size);
  }
  if (draft.has_encoder() != model.has_encoder()) {
    refuse("--draft: only one of {} and the model has an encoder. Name a smaller model of the same family.",
           name);
  }
  if (draft.pooling) refuse("--draft: {} generates no text. Name another draft.", name);
}

bool wants_draft(const ModelOptions& options, const ModelDescription& model, Reporter& reporter) {
  const bool names_method = options.speculate == Speculate::lookup || options.speculate == Speculate::self;
  if (options.draft && names_method)
    refuse("--draft and --speculate name two sources of guesses. Leave one of them out.");
  if (model.pooling && (options.draft || names_method))
    reporter.warn("there is no speculation here: the model generates no text.");
  if (model.pooling) return false;
  // snug's own kernels can round a quantised matrix further, so there the plan decides.
  if (options.speculate == Speculate::self && !can_draft_for_itself(model) && !can_draft_with_mtp(model) &&
      !wants_own_kernels()) {
    reporter.warn(
        "--speculate self only looks guesses up here: the matrices are quantised already, or have rows that "
        "are no multiple of 32 long.");
  }
  if (options.draft && options.speculate == Speculate::off)
    reporter.warn("--draft has no effect with --speculate off.");
  return options.draft && options.speculate != Speculate::off;
}

DraftModel open_draft(const std::string& name, const ModelDescription& model, Reporter& reporter) {
  DraftModel draft;
  const auto describe = [&](const ModelHeaders& headers) {
    Reporter silent;
    draft.description =
        describe_model(headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr, silent);
    draft.description.has_q8_cache = model.has_q8_cache;
    check_draft(name, draft.description, model);
  };
  const ModelLocation location =
      locate_model(name, reporter, [&](const ModelHeaders& headers, uint64_t /*bytes*/) {
        describe(headers);
        draft.was_downloaded = true;
      });
  ModelHeaders headers = read_config(location);
  if (!headers.checkpoint) headers.checkpoint = read_checkpoint(location.weights);
  describe(headers);
  draft.files = std::move(headers.checkpoint->stamped_files);
  draft.is_from_hub = location.from_hub;
  return draft;
}

}  // namespace snug
