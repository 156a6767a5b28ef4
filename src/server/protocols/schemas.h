#pragma once

#include <memory>
#include <string_view>

#include "chat/answer_grammar.h"
#include "server/protocols/body.h"

// The forms that a request may demand of its answer. All of these throw BadField. `values_left` is for a
// schema sent as a string.
namespace snug::server {

// A JSON Schema, a regular expression or a list of choices, from whichever field holds one.
class AnswerForm {
 public:
  // The fields that it reads, apart by spaces, beside `format_name`.
  static constexpr std::string_view kNames =
      "json_schema regex guided_json guided_regex guided_choice structured_outputs";

  // `format_name` is OpenAI's `response_format` or TGI's `grammar`, whose forms clients mix freely.
  AnswerForm(const Fields& body, std::string_view format_name, size_t& values_left);

  // The demands then borrow this.
  void add_to(AnswerDemands& demands) const;
  [[nodiscard]] std::shared_ptr<const grammar::Grammar> compile(const AnswerPlan& plan,
                                                                const AnswerDemands& demands) const;
  // Both, for an answer that is not a chat's.
  [[nodiscard]] std::shared_ptr<const grammar::Grammar> compile_for_text() const;

 private:
  void read_format(const Fields& body, std::string_view name, size_t& values_left);
  void read_structured(const Fields& body, std::string_view name, size_t& values_left);
  // These three pass null over.
  void take_schema(const Json& value, std::string_view name, size_t& values_left);
  void take_pattern(const Json& value, std::string_view name);
  void take_choices(const Json& value, std::string_view name);
  void claim(std::string_view name);

  std::string_view name_;  // Of the field that it came from. Empty if any text will do.
  Json schema_;
  AnswerDemands text_;
};

}  // namespace snug::server
