#include "server/protocols/schemas.h"

#include "base/error.h"
#include "base/string_util.h"

namespace snug::server {

Json read_schema(const Fields& body, std::string_view name, size_t& values_left) {
  const Fields format(body[name], name);
  if (!body.has(name) || body[name].object().empty()) return {};
  if (!format["type"].is_string()) reject_field(name, "must have a `type`");
  const std::string& type = format["type"].string();
  if (type == "text") return {};
  if (type != "json" && type != "json_object" && type != "json_schema")
    reject_field(name, fmt::format("of the type '{}' is not supported. Use a JSON schema", printable(type)));

  const Json* schema = &format[format.has("json_schema") ? "json_schema"
                               : format.has("value")     ? "value"
                                                         : "schema"];
  if (schema->is_null() && type == "json_object") return Json::Object{{"type", "object"}};
  if (type == "json_schema" && (format.has("json_schema") || schema->find("schema") != nullptr))
    schema = &(*schema)["schema"];
  Json result = schema->is_string() ? parse_inner(schema->string(), name, values_left) : *schema;
  if (!result.is_object() && !result.is_bool())
    reject_field(name, "must hold a schema, as `json_schema.schema` or as `value`");
  return result;
}

std::shared_ptr<const grammar::Grammar> compile_grammar(const AnswerPlan& plan, const AnswerDemands& demands,
                                                        std::string_view name) {
  try {
    return make_grammar(plan, demands);
  } catch (const SchemaRefusal& refusal) {
    if (refusal.function.empty()) reject_field(name, "has a schema that is refused: " + refusal.reason);
    reject_field("tools",
                 fmt::format("has a schema for '{}' that is refused: {}", refusal.function, refusal.reason));
  }
}

std::shared_ptr<const grammar::Grammar> read_text_grammar(const Fields& body, std::string_view name,
                                                          size_t values_left) {
  const Json schema = read_schema(body, name, values_left);
  if (schema.is_null()) return nullptr;
  const ChatFormat plain;
  const AnswerDemands demands{.schema = &schema};
  return compile_grammar(plan_answer(plain, Thought::impossible, demands), demands, name);
}

}  // namespace snug::server
