#include "server/served_models.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/pooling_work.h"

namespace snug::server {
namespace {

using Kind = ServedModel::Kind;

const char* job_of(Kind kind) {
  return kind == Kind::embedder   ? "makes embeddings"
         : kind == Kind::reranker ? "scores texts"
                                  : "generates text";
}

}  // namespace

std::vector<ServedModel> served_models(const Context& context) {
  std::vector<ServedModel> models;
  if (!context.service.model().description().pooling)
    models.push_back({context.model_name, Kind::generator, 0, context.service.model().context_tokens()});
  for (const Context& own : context.loras)
    models.push_back(
        {own.model_name, Kind::adapter, own.lora - 1, models[0].context_tokens, context.model_name});
  add_pooling_models(context, models);
  return models;
}

Rejection no_such_model(const Context& context, std::string_view name) {
  std::vector<std::string> names;
  for (const ServedModel& model : served_models(context)) names.push_back(model.name);
  return {
      Rejection::Kind::not_found,
      fmt::format("The model `{}` does not exist. This server has: {}.", printable(name), join(names, ", ")),
      "model", "model_not_found"};
}

ServedModel resolve_model(const Context& context, const Fields& body, Kind wanted, std::string_view field) {
  if (body.has(field) && !body[field].is_string()) reject_field(field, "must be a string");
  const std::string name = body.has(field) ? body[field].string() : "";
  const auto suits = [&](const ServedModel& model) {
    return (model.kind == Kind::adapter ? Kind::generator : model.kind) == wanted;
  };
  const std::vector<ServedModel> models = served_models(context);
  const auto named = std::ranges::find(models, name, &ServedModel::name);
  if (named != models.end() && suits(*named)) return *named;
  if (named != models.end()) {
    reject_field(field, fmt::format("names a model that {}, but this route needs one that {}",
                                    job_of(named->kind), job_of(wanted)));
  }
  const auto first = std::ranges::find_if(models, suits);
  if (first == models.end())
    throw Rejection{Rejection::Kind::invalid,
                    fmt::format("this server has no model that {}.", job_of(wanted))};
  // TGI's clients have one name for every base model.
  if (!name.empty() && name != "tgi" && std::ranges::count_if(models, suits) > 1)
    throw no_such_model(context, name);
  return *first;
}

}  // namespace snug::server
