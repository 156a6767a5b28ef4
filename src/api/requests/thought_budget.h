#pragma once

#include <memory>

#include "chat/chat_format.h"
#include "engine/sampling/constraint.h"

namespace snug {

// Closes a model's reasoning once it has so many tokens, and otherwise leaves the answer to `inner`, which
// may be null. `thought` is as the prompt leaves it, and not impossible. The result borrows the format and
// the tokenizer.
std::unique_ptr<Constraint> limit_thought(uint32_t most_tokens, Thought thought, const ChatFormat& format,
                                          const Tokenizer& tokenizer, uint32_t vocabulary_size,
                                          std::unique_ptr<Constraint> inner);

}  // namespace snug
