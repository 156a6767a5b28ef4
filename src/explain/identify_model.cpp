#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "advise/tensor_list.h"
#include "base/error.h"
#include "base/string_util.h"
#include "explain/own_command.h"
#include "explain/reading/letters.h"
#include "explain/reading/masking.h"
#include "explain/subject.h"

namespace snug::explain {
namespace {

// Fine-tunes and local copies keep their family and size in their names, and the shape of the original.
struct Family {
  std::string_view word;
  double billions;
  std::string_view original;
};

constexpr Family kFamilies[] = {
    {"codellama", 7, "codellama/CodeLlama-7b-hf"},
    {"codellama", 34, "codellama/CodeLlama-34b-hf"},
    {"llama31", 8, "meta-llama/Llama-3.1-8B-Instruct"},
    {"llama", 8, "meta-llama/Meta-Llama-3-8B-Instruct"},
    {"llama3", 70, "meta-llama/Llama-3.3-70B-Instruct"},
    {"llama32", 1, "meta-llama/Llama-3.2-1B"},
    {"llama", 7, "meta-llama/Llama-2-7b-hf"},
    {"llama", 13, "meta-llama/Llama-2-13b-hf"},
    {"vicuna", 7, "meta-llama/Llama-2-7b-hf"},
    {"vicuna", 13, "meta-llama/Llama-2-13b-hf"},
    {"mixtral", 47, "mistralai/Mixtral-8x7B-Instruct-v0.1"},
    {"mistral", 7, "mistralai/Mistral-7B-Instruct-v0.2"},
    {"zephyr", 7, "mistralai/Mistral-7B-Instruct-v0.2"},
    {"qwen2", 7, "Qwen/Qwen2.5-7B-Instruct"},
    {"qwen2", 72, "Qwen/Qwen2.5-72B-Instruct"},
    {"distillqwen", 7, "Qwen/Qwen2.5-7B-Instruct"},
    {"qwen38b", 8, "Qwen/Qwen3-8B"},
    {"qwen314b", 14, "Qwen/Qwen3-14B"},
    {"qwen330b", 30, "Qwen/Qwen3-30B-A3B"},
    {"gemma2", 9, "google/gemma-2-9b-it"},
    {"gemma227b", 27, "google/gemma-2-27b-it"},
    {"gemma3", 27, "google/gemma-3-27b-it"},
    {"gemma3", 4, "google/gemma-3-4b-it"},
};

// Well-known models whose names give no size, or only that of the active part. The longer name comes first.
constexpr std::pair<std::string_view, double> kUnsizedNames[] = {
    {"llama-4-scout", 109},
    {"llama-4-maverick", 400},
    {"deepseek-v2-lite", 15.7},
    {"deepseek-coder-v2-lite", 15.7},
    {"deepseek-coder-v2", 236},
    {"mistral-nemo-instruct", 12.2},
    {"mistral-large-instruct", 123},
    {"command-r-plus", 104},
    {"command-r-v01", 35},
    {"dbrx", 132},
    {"glm-4.5-air", 106},
    {"phi-3-mini", 3.8},
    {"phi-3.5-mini", 3.8},
    {"phi-3-medium", 14},
    {"phi-4-mini", 3.8},
    {"cogvlm-chat", 17.6},
};

// "llama-2-13b" has 13. "8x7b" is eight experts that share about a sixth of each.
double billions_in(const std::string& name) {
  for (const auto& [words, billions] : kUnsizedNames) {
    if (contains(name, words)) return billions;
  }
  for (size_t at = 0; at < name.size(); ++at) {
    if (!is_digit(name[at]) || (at > 0 && (is_letter_or_digit(name[at - 1]) || name[at - 1] == '.')))
      continue;
    char* end = nullptr;
    double billions = std::strtod(name.c_str() + at, &end);
    if (*end == 'x' && is_digit(end[1])) billions = std::round(0.84 * billions * std::strtod(end + 1, &end));
    if (*end == 'b' && !is_letter(end[1]) && billions < 5000) return billions;
  }
  return 0;
}

// Of a whole GGUF file of each type.
constexpr std::pair<std::string_view, double> kBitsPerWeight[] = {
    {"q2_k", 3.2},    {"q3_k_s", 3.65}, {"q3_k_m", 4.0},  {"q3_k_l", 4.3}, {"iq4_xs", 4.45},
    {"q4_0", 4.65},   {"q4_k_s", 4.7},  {"q4_k_m", 4.95}, {"q5_0", 5.6},   {"q5_k_s", 5.6},
    {"q5_k_m", 5.75}, {"q6_k", 6.6},    {"q8_0", 8.55}};

// With scales, and the embeddings that stay as they are. 0 for what is not quantised.
double bytes_per_parameter(std::string_view words) {
  for (const auto& [type, bits] : kBitsPerWeight) {
    if (contains(words, type)) return bits / 8;
  }
  if (advise::holds_any(words, {"f16.gguf", "f32.gguf"})) return 0;
  if (advise::holds_any(words, {"int8", "8bit", "8-bit", "fp8", "w8a", "q8_", "eetq"})) return 1.05;
  const bool has_four_bits =
      advise::holds_any(words, {"awq", "gptq", "int4", "4bit", "4-bit", "fp4", "nf4", "w4a", "q4_", "bnb",
                                "bitsandbytes", "marlin", "gguf", "exl2", "gpt-oss"});
  return has_four_bits ? 0.6 : 0;
}

// Empty if the log shows no command, or one that gives the model in another way.
std::string model_in_command(const Crash& crash) {
  const std::optional<OwnCommand> own = OwnCommand::find(crash);
  for (const std::string_view option :
       {"--model", "--model-path", "--model-id", crash.runs_ggml() ? "-m" : "--model"}) {
    if (own && !own->value(option).empty()) return own->value(option);
  }
  return "";
}

// By its name, or else the smallest type that is as large as the log says the file is.
std::string gguf_type_of(const Crash& crash, const std::string& name, double parameters) {
  const Sighting* const file = crash.stated(Sign::model);
  const std::string names = name + " " + to_lower(file != nullptr ? file->word : model_in_command(crash));
  for (const auto& [type, bits] : kBitsPerWeight) {
    if (contains(names, type)) return std::string(type);
  }
  const double file_bits = 8 * crash.figure(Sign::model_file_size).value / parameters;
  for (const auto& [type, bits] : kBitsPerWeight) {
    if (file_bits > 2 && file_bits <= bits) return std::string(type);
  }
  return "";
}

bool is_hub_name(const std::string& name) {
  const auto is_allowed = [](char letter) { return is_letter_or_digit(letter) || is_one_of(letter, "-_./"); };
  return std::ranges::count(name, '/') == 1 && is_letter_or_digit(name.front()) &&
         is_letter_or_digit(name.back()) && std::ranges::all_of(name, is_allowed) && masked(name) == name &&
         !name.ends_with(".gguf");
}

// Prefers a name that can be looked up, then one that tells a size, and then the latest before the failure.
void find_name(const Crash& crash, KnownModel& model) {
  int best = 0;
  for (const Sighting* const sighting : crash.facts.all(Sign::model)) {
    std::string name = sighting->word;
    while (name.ends_with('.') || name.ends_with('/')) name.pop_back();
    if (sighting->tag == "cache") {
      name = name.substr(0, name.find('/'));
      if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
    }
    const int worth = (is_hub_name(name) ? 4 : 0) + (billions_in(to_lower(name)) > 0 ? 2 : 0) +
                      (sighting->tag.empty() ? 1 : 0);
    if (worth < std::max(best, 2) || (worth == best && sighting->place > crash.place)) continue;
    best = worth;
    model.name = masked(name);
    model.source = sighting;
  }
}

std::optional<std::string_view> original_of(const std::string& name, double billions) {
  if (advise::holds_any(name, {"-vl", "vision", "llava", "omni", "audio", "moe"})) return std::nullopt;
  std::string key = name;
  std::erase_if(key, [](char letter) { return !is_letter_or_digit(letter); });
  for (const Family& family : kFamilies) {
    if (family.billions == billions && contains(key, family.word)) return family.original;
  }
  return std::nullopt;
}

}  // namespace

KnownModel identify_model(const Crash& crash, const Hints& hints, Reporter& reporter,
                          std::vector<std::string>& notes) {
  KnownModel model;
  if (hints.model) {
    model.name = *hints.model;
  } else {
    find_name(crash, model);
    if (model.name.empty()) model.name = model_in_command(crash);
  }
  if (model.name.empty()) return model;
  const std::string name = to_lower(model.name);
  const double billions = billions_in(name);
  try {
    // NIM has its own names, which are not the Hub's.
    if (hints.model || (is_hub_name(model.name) && crash.engine != Engine::nim))
      model.facts = advise::inspect_model(model.name, reporter, hints.is_offline);
  } catch (const Error& error) {
    if (hints.model) reporter.warn(fmt::format("--model: {}", error.what()));
  }
  // A GGUF is planned from the shape of the model that it was made from. Other packings are not.
  const bool may_guess = !model.facts && (crash.runs_ggml() || bytes_per_parameter(name) == 0);
  if (const auto original = may_guess ? original_of(name, billions) : std::nullopt) {
    model.original = *original;
    model.facts = advise::inspect_model(model.original, reporter, true);
    // The fixes are for the user's own checkpoint, but NIM's is only a passing copy.
    if (crash.engine != Engine::nim) model.facts->name = model.name;
    notes.push_back(fmt::format("By its name, {} is taken to have the shape of {}.", model.name, *original));
  }
  if (!model.facts) {
    model.parameters = billions * 1e9;
    model.quantised_bytes = model.parameters * bytes_per_parameter(name + " " + crash.quantisation);
    notes.push_back(fmt::format("The config of {} could not be read{}. Pass --model with its folder.",
                                printable(model.name),
                                billions > 0 ? ", so its size is taken from its name" : ""));
    return model;
  }
  model.parameters = static_cast<double>(model.facts->parameters(true));
  if (crash.runs_ggml() && !model.facts->is_gguf)
    model.gguf_type = gguf_type_of(crash, name, model.parameters);
  const bool is_quantised = std::ranges::any_of(model.facts->tensors, &advise::Tensors::is_quantised);
  model.quantised_bytes =
      is_quantised ? static_cast<double>(model.facts->stored_bytes(true))
                   : model.parameters * bytes_per_parameter(crash.quantisation + " " + model.gguf_type);
  return model;
}

}  // namespace snug::explain
