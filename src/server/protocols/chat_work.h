#pragma once

#include <memory>

#include "server/protocols/chat_message.h"

// What every protocol's chats have in common. The body is that of OpenAI's chat completions, into which the
// others are translated. These throw Rejection or BadField.
namespace snug::server {

struct ChatWork {
  [[nodiscard]] MessageSource source(size_t index) const {
    return {*work, index, *plan, keeps_stop, shows_reasoning, id_seed};
  }

  std::unique_ptr<Work> work;
  std::unique_ptr<const AnswerPlan> plan;
  uint64_t id_seed = 0;
  bool keeps_stop = false;
  bool shows_reasoning = true;
};

// Its work has yet to be submitted. `values_left` is for the JSON inside the body's strings. Each answer may
// be taken apart by so many `parsers` at once.
ChatWork prepare_chat(const Context& context, Dialect dialect, const Fields& body, size_t values_left,
                      size_t parsers);

}  // namespace snug::server
