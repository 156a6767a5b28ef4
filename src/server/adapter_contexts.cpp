#include "server/adapter_contexts.h"

#include <algorithm>

#include "base/error.h"
#include "server/served_models.h"

namespace snug::server {

void add_adapter_contexts(Context& context) {
  const std::vector<Adapter>& adapters = context.service.model().description().adapters;
  const std::vector<ServedModel> others = served_models(context);
  std::vector<Context> loras;
  for (AdapterId id = 1; id < adapters.size(); ++id) {
    if (std::ranges::count(others, adapters[id].name, &ServedModel::name) > 0)
      refuse("the adapter '{}' has the name of a model. Give it another.", adapters[id].name);
    Context& own = loras.emplace_back(context);
    own.lora = id;
    own.model_name = adapters[id].name;
    if (&own.encoder() == &context.encoder()) continue;
    own.has_chat_template = own.encoder().has_template();
    own.adapter = own.has_chat_template ? MessageAdapter(*own.encoder().chat_template(), own.format().calls)
                                        : MessageAdapter();
  }
  context.loras = std::move(loras);
}

const Context& context_for(const Context& context, const Fields& body) {
  const Json& id = body["parameters"]["adapter_id"];
  if (!id.is_null() && !id.is_string()) reject_field("adapter_id", "must be a string");
  const bool has_id = id.is_string() && !id.string().empty();
  if (has_id && context.loras.empty())
    reject_field("adapter_id", "is not supported: this server has no adapters");
  const Json& name = has_id ? id : body["model"];
  if (context.loras.empty() || !name.is_string() || name.string().empty()) return context;
  const auto named = std::ranges::find(context.loras, name.string(), &Context::model_name);
  if (named != context.loras.end()) return *named;
  const std::vector<ServedModel> models = served_models(context);
  if (std::ranges::count(models, name.string(), &ServedModel::name) == 0)
    throw no_such_model(context, name.string());
  return context;
}

}  // namespace snug::server
