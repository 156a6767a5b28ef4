// The served models, as OpenAI or Anthropic lists them.

#include <algorithm>
#include <charconv>

#include "server/protocols/protocols.h"
#include "server/served_models.h"

namespace snug::server::models {
namespace {

Json entry_of(const ServedModel& model, Dialect dialect) {
  if (dialect == Dialect::anthropic) {
    return Json::Object{{"id", model.name},
                        {"type", "model"},
                        {"display_name", model.name},
                        {"created_at", "1970-01-01T00:00:00Z"},
                        {"lifecycle", "active"},
                        {"max_input_tokens", model.context_tokens},
                        {"max_tokens", model.context_tokens}};
  }
  return Json::Object{{"id", model.name},
                      {"object", "model"},
                      {"created", 0},
                      {"owned_by", "snug"},
                      {"root", model.name},
                      {"parent", model.parent.empty() ? Json() : model.parent},
                      {"max_model_len", model.context_tokens}};
}

// Clients are divided over whether to escape the slash in a name.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%' && at + 2 < text.size()) {
      const char* const end = text.data() + at + 3;
      unsigned char value = 0;
      if (std::from_chars(end - 2, end, value, 16).ptr == end) {
        byte = value;
        at += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

Json list(const Context& context, Dialect dialect) {
  const std::vector<ServedModel> models = served_models(context);
  Json::Array entries;
  for (const ServedModel& model : models) entries.push_back(entry_of(model, dialect));
  if (dialect != Dialect::anthropic) return Json::Object{{"object", "list"}, {"data", std::move(entries)}};
  return Json::Object{{"data", std::move(entries)},
                      {"has_more", false},
                      {"first_id", models.front().name},
                      {"last_id", models.back().name}};
}

Json find(const Context& context, Dialect dialect, std::string_view escaped_name) {
  const std::string name = percent_decoded(escaped_name);
  const std::vector<ServedModel> models = served_models(context);
  const auto found = std::ranges::find(models, name, &ServedModel::name);
  if (found == models.end()) throw no_such_model(context, name);
  return entry_of(*found, dialect);
}

}  // namespace snug::server::models
