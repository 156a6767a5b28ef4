#pragma once

#include <array>
#include <string_view>

namespace snug {

// What a GGUF file means by its `tokenizer.ggml.pre`: how byte-level BPE cuts a text into words.
struct GgufSplit {
  // Null pointer for a name that snug does not know.
  static const GgufSplit* named(std::string_view name);

  std::string_view names;                    // With spaces between.
  std::array<std::string_view, 6> patterns;  // Each in turn cuts its matches out of the words so far.
  // Llama 3's way: a word that is a token is not merged, and a text has a start token unless the file says
  // not.
  bool is_like_llama3 = false;
};

}  // namespace snug
