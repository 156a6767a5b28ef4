#include "text/pipeline/pre_tokenizer.h"

#include <algorithm>

#include "base/string_util.h"
#include "text/unicode/bert_classes.h"
#include "text/words/byte_alphabet.h"

namespace snug {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits goes by Rust's own tables, which have the numerals of Unicode 17.
constexpr std::string_view kNumeral = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";
constexpr std::string_view kWordOrSymbols = R"([\w\u200c\u200d]+|[^\w\u200c\u200d\s]+)";

}  // namespace

Metaspace::Metaspace(const Settings& step) : marker(step.character("replacement")) {
  step.allow_only({"replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"});
  const std::string scheme = step.has("prepend_scheme") ? step.word("prepend_scheme") : "always";
  if (scheme == "never" || !step.flag("add_prefix_space", true)) {
    prepend = Prepend::never;
  } else if (scheme == "first") {
    prepend = Prepend::first;
  } else if (scheme != "always") {
    step.refuse_unsupported("the prepend_scheme '" + printable(scheme) + "'");
  }
}

// The steps from `index` on, and then the visitor.
struct PreTokenizer::Rest {
  const std::vector<Step>& steps;
  size_t index;
  Workspace& workspace;
  const WordVisitor& visit;

  void operator()(Piece piece) const {
    if (piece.text.empty()) return;
    if (index == steps.size()) return visit(piece.text);
    steps[index](piece, {steps, index + 1, workspace, visit});
  }

  // For the step before these, which none of them disturbs.
  [[nodiscard]] ScratchText& empty_buffer() const {
    ScratchText& buffer = workspace.rewritten[index - 1];
    buffer.clear();
    return buffer;
  }
};

void PreTokenizer::add_steps(const Settings& description) {
  for (const Settings& step : description.steps("pretokenizers")) {
    add_step(step);
    if (pattern_bytes_ > kMostStepsBytes) step.refuse_unsupported("patterns of this size");
  }
}

PreTokenizer::Behavior PreTokenizer::read_behavior(const Settings& step) {
  const std::string name = step.has("behavior") ? step.word("behavior") : "Isolated";
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Contiguous") return Behavior::contiguous;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  step.refuse_unsupported("the behavior '" + printable(name) + "'");
}

void PreTokenizer::add_step(const Settings& step) {
  const std::string& type = step.type();
  if (type == "ByteLevel") {
    add_byte_level(step);
  } else if (type == "BertPreTokenizer") {
    step.allow_only({});
    add_bert();
  } else if (type == "Metaspace") {
    add_metaspace(step);
  } else if (type == "Split") {
    step.allow_only({"pattern", "behavior", "invert"});
    add_split(Regex::from(step.child("pattern")), read_behavior(step), step.flag("invert", false));
  } else if (type == "Digits") {
    step.allow_only({"individual_digits"});
    add_split(Regex::oniguruma(kNumeral, step.place()),
              step.flag("individual_digits", false) ? Behavior::isolated : Behavior::contiguous);
  } else if (type == "Punctuation") {
    step.allow_only({"behavior"});
    add_split(Regex::oniguruma(kPunctuation, step.place()), read_behavior(step));
  } else if (type == "WhitespaceSplit") {
    step.allow_only({});
    add_split(Regex::oniguruma(R"(\s+)", step.place()), Behavior::removed);
  } else if (type == "Whitespace") {
    step.allow_only({});
    add_split(Regex::oniguruma(kWordOrSymbols, step.place()), Behavior::removed, true);
  } else {
    step.refuse_type();
  }
}

void PreTokenizer::add_split(const Regex& pattern, Behavior behavior, bool invert) {
  pattern_bytes_ += pattern.memory_bytes();
  steps_.emplace_back([=](Piece piece, const Rest& rest) {
    std::string_view word = piece.text.substr(0, 0);
    bool after_delimiter = false;
    rest.workspace.matcher.for_each_part(pattern, piece.text, [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if ((behavior == Behavior::contiguous && is_delimiter == after_delimiter) ||
          (behavior == Behavior::merged_with_previous && is_delimiter && !after_delimiter) ||
          (behavior == Behavior::merged_with_next && !is_delimiter && after_delimiter)) {
        word = {word.data(), word.size() + part.size()};
      } else {
        rest(piece.slice(word));
        word = behavior == Behavior::removed && is_delimiter ? part.substr(0, 0) : part;
      }
      after_delimiter = is_delimiter;
    });
    rest(piece.slice(word));
  });
}

void PreTokenizer::add_bert() {
  steps_.emplace_back([](Piece piece, const Rest& rest) {
    const char* start = piece.text.data();
    for_each_bert_character(piece.text, [&](std::string_view character, BertClass kind) {
      if (kind != BertClass::punctuation && kind != BertClass::space && kind != BertClass::control_space)
        return;
      rest(piece.slice({start, static_cast<size_t>(character.data() - start)}));
      if (kind == BertClass::punctuation) rest(piece.slice(character));
      start = character.data() + character.size();
    });
    rest(piece.slice({start, piece.text.data() + piece.text.size()}));
  });
}

void PreTokenizer::add_byte_level(const Settings& step) {
  step.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
  if (step.flag("add_prefix_space", true)) {
    steps_.emplace_back([](Piece piece, const Rest& rest) {
      if (!piece.text.starts_with(' ')) piece.text = rest.empty_buffer().append(" ").append(piece.text);
      rest(piece);
    });
  }
  if (step.flag("use_regex", true))
    add_split(Regex::oniguruma(kGpt2Pattern, step.place()), Behavior::isolated);
  steps_.emplace_back([](Piece piece, const Rest& rest) {
    ScratchText& spelling = rest.empty_buffer();
    spell_bytes(piece.text, spelling);
    rest({spelling, piece.starts_input});
  });
}

void PreTokenizer::add_metaspace(const Settings& step) {
  const Metaspace metaspace(step);
  steps_.emplace_back([metaspace](Piece piece, const Rest& rest) {
    const std::string& marker = metaspace.marker;
    const auto spaces = static_cast<size_t>(std::count(piece.text.begin(), piece.text.end(), ' '));
    ScratchText& marked = rest.empty_buffer();
    marked.reserve(piece.text.size() - spaces + (spaces + 1) * marker.size());
    const bool wants_marker = metaspace.prepend == Metaspace::Prepend::always ||
                              (metaspace.prepend == Metaspace::Prepend::first && piece.starts_input);
    if (wants_marker && !piece.text.starts_with(' ') && !piece.text.starts_with(marker)) marked += marker;
    for (const char& byte : piece.text) marked += byte == ' ' ? marker : std::string_view(&byte, 1);
    rest({marked, piece.starts_input});
  });
  if (step.flag("split", true)) {
    add_split(Regex::literal(metaspace.marker, step.place()), Behavior::merged_with_next);
  }
}

void PreTokenizer::for_each_word(Piece piece, Workspace& workspace, const WordVisitor& visit) const {
  workspace.rewritten.resize(steps_.size());
  Rest{steps_, 0, workspace, visit}(piece);
}

}  // namespace snug
