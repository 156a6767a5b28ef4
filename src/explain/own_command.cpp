#include "explain/own_command.h"

#include <algorithm>
#include <cctype>

#include "base/shell_words.h"
#include "base/string_util.h"
#include "explain/reading/letters.h"
#include "explain/reading/masking.h"

namespace snug::explain {
namespace {

using advise::shell_word;

constexpr std::string_view kStars = "***";

// Each row is one option's spellings, in any of the engines.
constexpr std::string_view kSpellings[] = {
    "--tensor-parallel-size -tp --tp --tp-size",
    "--pipeline-parallel-size -pp --pp --pp-size",
    "--quantization -q",
    "--max-input-tokens --max-input-length",
    "--ctx-size -c",
    "--n-gpu-layers --gpu-layers -ngl",
    "--n-cpu-moe -ncmoe",
    "--cpu-moe -cmoe",
    "--ubatch-size -ub",
    "--batch-size -b",
    "--parallel -np",
    "--flash-attn -fa",
    "--cache-type-k -ctk",
    "--cache-type-v -ctv",
    "--tensor-split -ts",
};

std::string_view name_in(std::string_view word) { return word.substr(0, word.find('=')); }

// "--max_model_len" and "MAX_MODEL_LEN" both give "--max-model-len".
std::string as_option(std::string_view name) {
  std::string option = (name.starts_with('-') ? "" : "--") + to_lower(name);
  std::ranges::replace(option, '_', '-');
  return option;
}

bool is_same_option(std::string_view word, std::string_view name) {
  if (!word.starts_with('-')) return false;
  const std::string option = as_option(name_in(word));
  return option == name || std::ranges::any_of(kSpellings, [&](std::string_view row) {
           const std::vector<std::string_view> spellings = split(row, ' ');
           return std::ranges::count(spellings, option) > 0 && std::ranges::count(spellings, name) > 0;
         });
}

bool is_variable(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, [](char letter) {
    return (letter >= 'A' && letter <= 'Z') || is_digit(letter) || letter == '_';
  });
}

bool is_assignment(std::string_view word) { return contains(word, "=") && is_variable(name_in(word)); }

// "-1" is a value.
bool is_value(std::string_view word) {
  return !word.starts_with('-') || (word.size() > 1 && is_digit(word[1]));
}

bool starts_an_engine(std::string_view word) {
  constexpr std::string_view kPrograms[] = {
      "vllm", "sglang", "llama-server", "llama-cli", "text-generation-launcher", "docker", "podman"};
  word = word.substr(word.rfind('/') + 1);
  return word.starts_with("python") || std::ranges::count(kPrograms, word) > 0;
}

// Where the command starts: after a prompt, a time or a label, but before any variables that it sets.
size_t command_start(std::string_view line) {
  const std::vector<std::string_view> words = split(line, ' ');
  auto first = std::ranges::find_if(words, starts_an_engine);
  if (first == words.end()) return std::string_view::npos;
  while (first != words.begin() && (is_assignment(first[-1]) || first[-1] == "sudo" || first[-1].empty()))
    --first;
  return static_cast<size_t>(first->data() - line.data());
}

// Such as "$HOME/models" or ~/.cache, which quoting would change. None of these can run anything.
bool has_only_plain_expansions(std::string_view typed) {
  const auto is_plain = [](char letter) {
    return is_letter_or_digit(letter) || is_one_of(letter, "-_./:@=,+~${}\"");
  };
  return std::ranges::all_of(typed, is_plain) && !contains(typed, "@P");
}

}  // namespace

Changes Changes::between(const advise::Settings& before, const advise::Settings& after) {
  Changes changes;
  for (const auto& setting : after) {
    if (std::ranges::count(before, setting) == 0) changes.set.push_back(setting);
  }
  for (const auto& [name, value] : before) {
    if (std::ranges::count(after, name, &advise::Settings::value_type::first) == 0)
      changes.removed.push_back(name);
  }
  return changes;
}

// By a POSIX shell's rules, up to a pipe, a redirection or a second command.
std::optional<OwnCommand::Words> OwnCommand::split_words(std::string_view line) {
  if (contains(line, "$(") || contains(line, "`")) return std::nullopt;
  Words words;
  for (size_t at = 0;
       at < line.size() && !is_one_of(line[at], "|&;<>#") && !line.substr(at).starts_with("2>");) {
    if (line[at] == ' ') {
      ++at;
      continue;
    }
    const std::optional<ShellWord> word = read_shell_word(line.substr(at), " |&;<>", true);
    if (!word || (word->expands && !has_only_plain_expansions(word->typed))) return std::nullopt;
    words.push_back({word->text, word->expands ? std::string(word->typed) : shell_word(word->text)});
    at += word->typed.size();
  }
  return words;
}

// Pasted stars would become the key. An unset variable stops the shell instead.
void OwnCommand::hide_secrets(Words& words) {
  std::string option;
  std::vector<std::string> used;
  for (Word& word : words) {
    if (word.text.starts_with('-') || is_assignment(word.text)) option = name_in(word.text);
    if (!contains(word.text, kStars)) continue;
    std::string name;
    for (const char letter : option) {
      if (is_letter_or_digit(letter) || !name.empty())
        name += is_letter_or_digit(letter) ? static_cast<char>(std::toupper(letter)) : '_';
    }
    if (name.size() < 2 || !is_variable(name)) name = "SECRET";
    word.typed.clear();
    std::string_view rest = word.text;
    for (size_t at = rest.find(kStars); at != std::string_view::npos; at = rest.find(kStars)) {
      const auto count = std::ranges::count(used, name);
      used.push_back(name);
      word.typed += fmt::format(R"({}"${{{}{}:?}}")", at > 0 ? shell_word(rest.substr(0, at)) : "", name,
                                count > 0 ? fmt::format("_{}", count + 1) : "");
      rest.remove_prefix(std::min(rest.find_first_not_of('*', at), rest.size()));
    }
    if (!rest.empty()) word.typed += shell_word(rest);
  }
}

std::optional<OwnCommand> OwnCommand::find(const Crash& crash) {
  // Ollama and LM Studio print the commands of their own runners.
  if (crash.engine == Engine::ollama || crash.engine == Engine::lmstudio) return std::nullopt;
  std::optional<OwnCommand> found;
  for (const Launch& launch : crash.facts.launches) {
    if (found && launch.place > crash.place) break;
    const std::string line = masked(launch.text);
    const size_t start = command_start(line);
    if (start == std::string_view::npos || launch.text.size() >= Launch::kMostBytes) continue;
    std::optional<Words> words = split_words(std::string_view(line).substr(start));
    // In `bash -c "vllm serve …"` the options are inside one word.
    const auto is_nested = [](const Word& word) {
      return contains(word.text, " --") || word.text == "..." || word.text == "…";
    };
    if (!words || words->size() < 2 || std::ranges::any_of(*words, is_nested)) continue;
    hide_secrets(*words);
    found.emplace().words_ = std::move(*words);
    found->engine_ = crash.engine;
  }
  return found;
}

void OwnCommand::remove_option(Words& words, std::string_view name) {
  for (auto word = words.begin(); word != words.end();) {
    const bool has_value = !contains(word->text, "=") && word + 1 != words.end() && is_value(word[1].text);
    word = is_same_option(word->text, name) ? words.erase(word, word + (has_value ? 2 : 1)) : word + 1;
  }
}

void OwnCommand::remove_variable(Words& words, std::string_view name) {
  for (auto word = words.begin(); word != words.end();) {
    const bool has_flag = word != words.begin() && (word[-1].text == "-e" || word[-1].text == "--env");
    const bool is_it = is_assignment(word->text) && name_in(word->text) == name;
    word = is_it ? words.erase(word - (has_flag ? 1 : 0), word + 1) : word + 1;
  }
}

bool OwnCommand::has(std::string_view option) const {
  return std::ranges::any_of(words_, [&](const Word& word) { return is_same_option(word.text, option); });
}

OwnCommand::Word OwnCommand::find_value(std::string_view name) const {
  const auto word = std::ranges::find_if(words_, [&](const Word& one) {
    return is_same_option(one.text, name) || (is_assignment(one.text) && name_in(one.text) == name);
  });
  if (word == words_.end()) return {};
  if (!contains(word->text, "="))
    return word + 1 != words_.end() && is_value(word[1].text) ? word[1] : Word();
  const std::string text = word->text.substr(word->text.find('=') + 1);
  return {text, word->typed.starts_with(name_in(word->text)) ? word->typed.substr(word->typed.find('=') + 1)
                                                             : shell_word(text)};
}

// Just after "docker run", or else the end.
OwnCommand::Words::iterator OwnCommand::container_options(Words& words) {
  const auto run = std::ranges::adjacent_find(words, [](const Word& program, const Word& verb) {
    return (program.text.ends_with("docker") || program.text.ends_with("podman")) && verb.text == "run";
  });
  return run == words.end() ? run : run + 2;
}

bool OwnCommand::change_version(const std::string& from, const std::string& to) {
  const auto image = std::find_if(container_options(words_), words_.end(), [&](const Word& word) {
    return word.text.ends_with(":" + from) || word.text.ends_with(":v" + from);
  });
  if (image == words_.end()) return container_options(words_) == words_.end();
  image->text.replace(image->text.size() - from.size(), from.size(), to);
  image->typed = shell_word(image->text);
  return true;
}

// A split would fail under whatever had kept the command to fewer GPUs.
void OwnCommand::let_it_use_every_gpu(Words& words) {
  remove_variable(words, "CUDA_VISIBLE_DEVICES");
  remove_variable(words, "SHARDED");
  remove_option(words, "--sharded");
  if (container_options(words) == words.end()) return;
  const auto has_option = [&](std::string_view name) {
    return std::ranges::any_of(words, [&](const Word& word) { return is_same_option(word.text, name); });
  };
  if (!has_option("--shm-size") && !has_option("--ipc"))
    words.insert(container_options(words), {{"--shm-size", "--shm-size"}, {"16g", "16g"}});
  if (!has_option("--gpus")) return;
  remove_option(words, "--gpus");
  words.insert(container_options(words), {{"--gpus", "--gpus"}, {"all", "all"}});
}

std::optional<std::string> OwnCommand::with(const Changes& changes) const {
  Words words = words_;
  const auto word_of = [](const std::string& text) { return Word{text, shell_word(text)}; };
  const auto remove = [&](const std::string& name) {
    remove_variable(words, name);
    // Each of TGI's options is also a variable, and the option wins.
    if (name.starts_with('-') || engine_ == Engine::tgi) remove_option(words, as_option(name));
  };
  std::ranges::for_each(changes.removed, remove);
  for (const auto& [name, value] : changes.set) {
    if (name == "instance_type") continue;
    if (!name.starts_with('-') && !is_variable(name)) return std::nullopt;
    remove(name);
    const bool is_split = name == "NUM_SHARD" || name.ends_with("_PARALLEL_SIZE") ||
                          is_same_option(name, "--tp") || is_same_option(name, "--pp");
    if (is_split && value != "1") let_it_use_every_gpu(words);
    const auto options = container_options(words);
    const bool is_container = options != words.end();
    if (is_variable(name)) {
      const Word assignment = {fmt::format("{}={}", name, value),
                               fmt::format("{}={}", name, shell_word(value))};
      if (is_container) {
        words.insert(options, {word_of("-e"), assignment});
      } else {
        words.insert(words.begin() + (words[0].text == "sudo" ? 1 : 0), assignment);
      }
      continue;
    }
    const bool is_dockers = name == "--shm-size" || name == "--ipc" || name == "--memory";
    if (is_dockers && !is_container) return std::nullopt;
    const auto place = words.insert(is_dockers ? options : words.end(), word_of(name));
    if (!value.empty()) words.insert(place + 1, word_of(value));
  }
  std::vector<std::string> typed(words.size());
  std::ranges::transform(words, typed.begin(), &Word::typed);
  return join(typed, " ");
}

}  // namespace snug::explain
