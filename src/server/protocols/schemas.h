#pragma once

#include <memory>
#include <string_view>

#include "chat/answer_grammar.h"
#include "server/protocols/fields.h"

// JSON Schemas in requests. All of these throw Rejection. `values_left` is for a schema sent as a string.
namespace snug::server {

// From OpenAI's `response_format` or TGI's `grammar`, which clients mix freely. Null if any text will do.
Json read_schema(const Fields& body, std::string_view name, size_t& values_left);

// `name` is the field that the demands' own schema came from.
std::shared_ptr<const grammar::Grammar> compile_grammar(const AnswerPlan& plan, const AnswerDemands& demands,
                                                        std::string_view name);

// Both, for an answer that is not a chat's.
std::shared_ptr<const grammar::Grammar> read_text_grammar(const Fields& body, std::string_view name,
                                                          size_t values_left);

}  // namespace snug::server
