#include "cli/completions.h"

#include <fmt/format.h>

#include <algorithm>

#include "advise/setup.h"
#include "base/string_util.h"
#include "hardware/catalogue.h"

namespace snug::cli {
namespace {

using Commands = std::vector<CommandOutline>;

constexpr std::string_view kShells = "bash zsh fish";

// Apart by spaces. Empty if the value is not one of a few words.
std::string choices_of(const OptionOutline& option) {
  if (option.name == "engine") return fmt::format("{}", fmt::join(advise::kEngineNames, " "));
  if (option.name == "cheapest") return join(Catalogue::load().clouds(), " ");
  std::string words = option.value.find('|') != std::string::npos ? option.value : "";
  std::ranges::replace(words, '|', ' ');
  return words;
}

bool takes_file(const OptionOutline& option) {
  return option.value == "FILE" || option.value == "PATH" || option.value == "MODEL";
}

// For use inside single quotes, with a backslash before each of `special`.
std::string escaped(std::string_view text, std::string_view special) {
  std::string safe;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) safe += '\\';
    safe += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return safe;
}

std::string for_bash(const Commands& commands) {
  std::string names;
  std::string values;
  std::string options;
  for (const CommandOutline& command : commands) {
    names += command.name + " ";
    options += fmt::format("    {}/*/-*) words='", command.name);
    for (const OptionOutline& option : command.options) {
      options += fmt::format("--{} ", option.name);
      if (option.value.empty() || takes_file(option)) continue;
      values += fmt::format("    {}/--{}/*) words='{}' ;;\n", command.name, option.name, choices_of(option));
    }
    options += "' ;;\n";
  }
  return fmt::format(R"bash(_snug() {{
  local words current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  # Bash splits --option=value into three words.
  [[ $current != = ]] || current=
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  else case ${{COMP_WORDS[1]}}/$previous/$current in
{}{}    completions/*) words='{}' ;;
    *) compopt -o default 2> /dev/null; return 0 ;;
  esac; fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -F _snug snug
)bash",
                     names, values, options, kShells);
}

std::string for_zsh(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const CommandOutline& command : commands) {
    names += fmt::format("    '{}:{}'\n", command.name, escaped(command.help, ""));
    cases += fmt::format("    {}) _arguments -S \\\n", command.name);
    for (const OptionOutline& option : command.options) {
      const std::string choices = choices_of(option);
      const std::string action = takes_file(option) ? "_files" : choices.empty() ? " " : "(" + choices + ")";
      const bool is_switch = option.value.empty();
      cases += fmt::format("      '*--{}{}[{}]{}' \\\n", option.name, is_switch ? "" : "=",
                           escaped(option.help, "[]"), is_switch ? "" : ":" + option.value + ":" + action);
    }
    cases += command.name == "completions" ? fmt::format("      ':shell:({})' ;;\n", kShells)
                                           : "      '*:file:_files' ;;\n";
  }
  return fmt::format(R"zsh(#compdef snug
_snug() {{
  local -a names=(
{}  )
  if ((CURRENT == 2)); then
    _describe command names || compadd -- --help --version
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
# It is either loaded from fpath on first use, or sourced.
if [[ $funcstack[1] == _snug ]]; then _snug "$@"; else compdef _snug snug; fi
)zsh",
                     names, cases);
}

std::string for_fish(const Commands& commands) {
  std::string text = fmt::format(
      "complete -c snug -n __fish_use_subcommand -l help -l version\n"
      "complete -c snug -n '__fish_seen_subcommand_from completions' -f -a '{}'\n",
      kShells);
  for (const CommandOutline& command : commands) {
    text += fmt::format("complete -c snug -n __fish_use_subcommand -f -a {} -d '{}'\n", command.name,
                        escaped(command.help, ""));
    for (const OptionOutline& option : command.options) {
      const std::string value = option.value.empty() ? ""
                                : takes_file(option) ? " -r"
                                                     : fmt::format(" -x -a '{}'", choices_of(option));
      text += fmt::format("complete -c snug -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n",
                          command.name, option.name, value, escaped(option.help, ""));
    }
  }
  return text;
}

}  // namespace

std::string completion_script(Shell shell, const Commands& commands) {
  return shell == Shell::bash  ? for_bash(commands)
         : shell == Shell::zsh ? for_zsh(commands)
                               : for_fish(commands);
}

}  // namespace snug::cli
