#pragma once

#include <string>
#include <string_view>

namespace snug {

// Rewrites a pattern for Oniguruma, which the tokenizers library uses, so that PCRE2 matches the same text.
// Refuses, naming `place`, what it cannot carry over. `pattern` must be valid UTF-8.
std::string translate_regex(std::string_view pattern, std::string_view place);

}  // namespace snug
