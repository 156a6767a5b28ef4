#pragma once

#include <memory>
#include <vector>

#include "chat/answer_plan.h"
#include "chat/grammar/grammar.h"

namespace snug {

// What a request demands of its answers. Borrows the JSON.
struct AnswerDemands {
  std::vector<const Json*> functions;  // Those that may be called: OpenAI's objects, each with a `name`.
  bool needs_call = false;
  bool keeps_to_functions = false;  // The prompt shows others too.
  bool has_one_call = false;
  // For an answer that is not a call, one of these at most.
  const Json* schema = nullptr;
  std::string pattern;  // A regular expression for the whole of it.
  std::vector<std::string> choices;

  [[nodiscard]] bool shapes_text() const { return !pattern.empty() || !choices.empty(); }
};

// A schema that cannot be enforced.
struct SchemaRefusal {
  std::string function;  // Empty for the answer's own.
  std::string reason;
};

AnswerPlan plan_answer(const ChatFormat& format, Thought thought, const AnswerDemands& demands);

// Of marked text. Reasoning is left free. Null if nothing has to be enforced. Throws SchemaRefusal.
std::shared_ptr<const grammar::Grammar> make_grammar(const AnswerPlan& plan, const AnswerDemands& demands);

}  // namespace snug
