#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug {

struct ShellWord {
  std::string text;        // Without its quotes and escapes.
  std::string_view typed;  // Part of the line.
  bool expands = false;    // A shell would put something in place of a $ or a ~.
};

// The word that `line` starts with, which goes up to the first of `ends` outside quotes. Empty if a quote is
// never closed. With `keeps_paths`, a backslash before an ordinary letter stays, as in a path of Windows.
std::optional<ShellWord> read_shell_word(std::string_view line, std::string_view ends,
                                         bool keeps_paths = false);

}  // namespace snug
