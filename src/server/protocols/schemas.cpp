#include "server/protocols/schemas.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"

namespace snug::server {

AnswerForm::AnswerForm(const Fields& body, std::string_view format_name, size_t& values_left) {
  read_format(body, format_name, values_left);
  read_structured(body, "structured_outputs", values_left);
  for (const std::string_view name : {"json_schema", "guided_json"})
    take_schema(body[name], name, values_left);
  for (const std::string_view name : {"regex", "guided_regex"}) take_pattern(body[name], name);
  take_choices(body["guided_choice"], "guided_choice");
}

void AnswerForm::claim(std::string_view name) {
  if (!name_.empty())
    reject_field(
        name, fmt::format("demands a second form of the answer, beside that of `{}`. Give only one", name_));
  name_ = name;
}

void AnswerForm::take_schema(const Json& value, std::string_view name, size_t& values_left) {
  if (value.is_null() || (value.is_string() && value.string().empty())) return;
  claim(name);
  schema_ = value.is_string() ? parse_inner(value.string(), name, values_left) : value;
  if (!schema_.is_object() && !schema_.is_bool()) reject_field(name, "must hold a JSON schema");
}

void AnswerForm::take_pattern(const Json& value, std::string_view name) {
  if (value.is_null()) return;
  if (!value.is_string()) reject_field(name, "must hold a regular expression, as a string");
  if (!value.string().empty()) claim(name);
  text_.pattern += value.string();
}

void AnswerForm::take_choices(const Json& value, std::string_view name) {
  if (value.is_null() || (value.is_array() && value.array().empty())) return;
  const auto is_text = [](const Json& choice) { return choice.is_string() && !choice.string().empty(); };
  if (!value.is_array() || !std::ranges::all_of(value.array(), is_text))
    reject_field(name, "must hold a list of strings that are not empty");
  claim(name);
  for (const Json& choice : value.array()) text_.choices.push_back(choice.string());
}

void AnswerForm::read_format(const Fields& body, std::string_view name, size_t& values_left) {
  const Fields format(body[name], name);
  if (!body.has(name) || body[name].object().empty()) return;
  if (!format["type"].is_string()) reject_field(name, "must have a `type`");
  const std::string& type = format["type"].string();
  if (type == "text") return;
  if (type == "regex") return take_pattern(format.has("value") ? format["value"] : Json(false), name);
  if (type != "json" && type != "json_object" && type != "json_schema")
    reject_field(name, fmt::format("of the type '{}' is not supported. Use a JSON schema", printable(type)));

  const Json* schema = &format[format.spelling({"json_schema", "value", "schema"})];
  if (schema->is_null() && type == "json_object")
    return take_schema(Json::Object{{"type", "object"}}, name, values_left);
  if (type == "json_schema" && (format.has("json_schema") || schema->find("schema") != nullptr))
    schema = &(*schema)["schema"];
  take_schema(*schema, name, values_left);
  if (schema_.is_null()) reject_field(name, "must hold a schema, as `json_schema.schema` or as `value`");
}

void AnswerForm::read_structured(const Fields& body, std::string_view name, size_t& values_left) {
  const Fields form(body[name], name);
  for (const std::string_view other : {"grammar", "structural_tag", "whitespace_pattern"})
    form.reject_unless(other, {});
  for (const std::string_view other : {"disable_any_whitespace", "disable_additional_properties"})
    form.reject_unless(other, {false});
  take_schema(form["json"], name, values_left);
  if (form.flag("json_object").value_or(false))
    take_schema(Json::Object{{"type", "object"}}, name, values_left);
  take_pattern(form["regex"], name);
  take_choices(form["choice"], name);
}

void AnswerForm::add_to(AnswerDemands& demands) const {
  if (text_.shapes_text() && !demands.functions.empty())
    reject_field(name_, "cannot be used with `tools`, unless it is a JSON schema");
  if (!schema_.is_null()) demands.schema = &schema_;
  demands.pattern = text_.pattern;
  demands.choices = text_.choices;
}

std::shared_ptr<const grammar::Grammar> AnswerForm::compile(const AnswerPlan& plan,
                                                            const AnswerDemands& demands) const {
  try {
    return make_grammar(plan, demands);
  } catch (const SchemaRefusal& refusal) {
    if (!refusal.function.empty())
      reject_field("tools", fmt::format("has a schema for '{}' that is refused: {}", refusal.function,
                                        refusal.reason));
    reject_field(
        name_.empty() ? "tools" : name_,
        fmt::format("{} refused: {}", text_.shapes_text() ? "is" : "has a schema that is", refusal.reason));
  }
}

std::shared_ptr<const grammar::Grammar> AnswerForm::compile_for_text() const {
  const ChatFormat plain;
  AnswerDemands demands;
  add_to(demands);
  return compile(plan_answer(plain, Thought::impossible, demands), demands);
}

}  // namespace snug::server
