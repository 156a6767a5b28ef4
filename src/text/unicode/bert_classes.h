#pragma once

#include <string_view>

#include "base/utf8.h"

namespace snug {

// What BERT's tokenizer makes of a character. A `control_space`, such as a form feed, is both.
enum class BertClass { other, space, control, control_space, punctuation, accent, ideograph };

BertClass bert_class_of(char32_t code_point);

// Calls visit(character, its class). The text must be valid UTF-8.
template <typename Visit>
void for_each_bert_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    visit(text.substr(0, character.bytes), bert_class_of(character.code_point));
    text.remove_prefix(character.bytes);
  }
}

}  // namespace snug
