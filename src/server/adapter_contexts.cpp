#include "server/adapter_contexts.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "server/served_models.h"

namespace snug::server {
namespace {

// As TGI, SageMaker and its LMI containers have it. Empty if none is.
std::string adapter_asked_for(const HttpRequest& request, const Fields& body) {
  const Json& id = body["parameters"]["adapter_id"];
  if (!id.is_null() && !id.is_string()) reject_field("adapter_id", "must be a string");
  if (id.is_string() && !id.string().empty()) return id.string();
  const Json& list = body["adapters"];
  if (list.is_null() || (list.is_array() && list.array().empty())) return request.adapter;
  const Json& first = list.is_array() ? list.array()[0] : list;
  const auto is_same = [&](const Json& other) {
    return other.is_string() && other.string() == first.string();
  };
  if (!first.is_string() || (list.is_array() && !std::ranges::all_of(list.array(), is_same)))
    reject_field("adapters", "must name one adapter. Send a request for each");
  return first.string();
}

}  // namespace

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

const Context* find_adapter_context(const Context& context, const HttpRequest& request, const Fields& body) {
  const std::string asked = adapter_asked_for(request, body);
  if (context.loras.empty()) {
    if (asked.empty()) return nullptr;
    throw Rejection{Rejection::Kind::invalid,
                    fmt::format("the adapter `{}` is not supported here, since this server has none. Leave "
                                "`adapter_id` and its like out.",
                                printable(asked)),
                    "adapter_id"};
  }
  const std::string& name = asked.empty() && body["model"].is_string() ? body["model"].string() : asked;
  const auto named = std::ranges::find(context.loras, name, &Context::model_name);
  if (named != context.loras.end()) return &*named;
  if (!asked.empty() && asked != context.model_name) throw no_such_model(context, asked);
  return nullptr;
}

}  // namespace snug::server
