#include "advise/pooling_models.h"

#include "api/pooling/pooling_sizing.h"
#include "base/error.h"
#include "models/architectures.h"

namespace snug::advise {
namespace {

void describe_as_pooling(ModelFacts& facts) {
  if (!facts.description) refuse("snug cannot run {}: {}", facts.name, facts.why_unsupported);
  if (facts.description->pooling) return;
  ModelHeaders headers = facts.location ? read_config(*facts.location) : ModelHeaders{*facts.text_config};
  if (!headers.checkpoint && facts.location && !facts.files.empty())
    headers.checkpoint = read_checkpoint(facts.location->weights);
  Reporter silent;
  facts.description = std::make_shared<ModelDescription>(describe_model(
      headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr, silent, false, true));
  facts.with_tower = nullptr;
}

}  // namespace

void add_pooling_models(const ModelOptions& options, ModelFacts& model, Reporter& reporter) {
  if (options.pools) describe_as_pooling(model);
  for (const bool reranks : {false, true}) {
    const std::optional<std::string>& name = reranks ? options.reranker : options.embedder;
    if (!name) continue;
    ModelFacts& side = model.side_models.emplace_back(inspect_model(*name, reporter));
    describe_as_pooling(side);
    // With only a config, the modules that would tell are not known.
    if (side.location || side.source == ModelFacts::Source::headers)
      check_side_model(*side.description, *name, reranks);
  }
}

}  // namespace snug::advise
