#include "text/pipeline/normalizer.h"

#include "text/unicode/bert_classes.h"

namespace snug {

void Normalizer::add_steps(const Settings& description) {
  for (const Settings& step : description.steps("normalizers")) {
    add_step(step);
    if (pattern_bytes_ + map_bytes_ > kMostStepsBytes)
      step.refuse_unsupported("patterns and maps of this size");
  }
}

void Normalizer::add_step(const Settings& step) {
  const std::string& type = step.type();
  if (type == "BertNormalizer") {
    add_bert(step);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    step.allow_only({});
    add_normal_form({.compatible = type[2] == 'K', .composed = type.ends_with('C')});
  } else if (type == "Lowercase") {
    step.allow_only({});
    add_lowercase();
  } else if (type == "Prepend") {
    step.allow_only({"prepend"});
    steps_.emplace_back([prefix = step.word("prepend")](Piece& piece, Workspace&, ScratchText& output) {
      output.append(prefix).append(piece.text);
    });
  } else if (type == "Replace") {
    add_replace(step);
  } else if (type == "Strip") {
    add_strip(step);
  } else if (type == "Precompiled") {
    step.allow_only({"precompiled_charsmap"});
    add_character_map(CharacterMap::from_base64(step.text("precompiled_charsmap"), step.place()));
  } else {
    step.refuse_type();
  }
}

void Normalizer::add_normal_form(NormalForm form) {
  steps_.emplace_back([form](Piece& piece, Workspace& workspace, ScratchText& output) {
    workspace.unicode.append(piece.text, form, output);
  });
}

void Normalizer::add_lowercase() {
  steps_.emplace_back(
      [](Piece& piece, Workspace&, ScratchText& output) { append_lowercase(piece.text, output); });
}

void Normalizer::add_bert(const Settings& step) {
  step.allow_only({"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  steps_.emplace_back(
      [cleans = step.flag("clean_text", true), parts = step.flag("handle_chinese_chars", true)](
          Piece& piece, Workspace&, ScratchText& output) {
        for_each_bert_character(piece.text, [&](std::string_view character, BertClass kind) {
          if (parts && kind == BertClass::ideograph) {
            output.append(" ").append(character).append(" ");
          } else if (!cleans || (kind != BertClass::control && kind != BertClass::control_space)) {
            output += cleans && kind == BertClass::space ? " " : character;
          }
        });
      });
  const bool lowers = step.flag("lowercase", true);
  if (step.flag("strip_accents", lowers)) {
    add_normal_form({});
    steps_.emplace_back([](Piece& piece, Workspace&, ScratchText& output) {
      for_each_bert_character(piece.text, [&](std::string_view character, BertClass kind) {
        if (kind != BertClass::accent) output += character;
      });
    });
  }
  if (lowers) add_lowercase();
}

void Normalizer::add_replace(const Settings& step) {
  step.allow_only({"pattern", "content"});
  const Regex pattern = Regex::from(step.child("pattern"));
  pattern_bytes_ += pattern.memory_bytes();
  steps_.emplace_back(
      [pattern, content = step.word("content")](Piece& piece, Workspace& workspace, ScratchText& output) {
        workspace.matcher.for_each_part(pattern, piece.text, [&](std::string_view part, bool is_match) {
          output += is_match ? content : part;
          if (output.empty() && !part.empty()) piece.starts_input = false;
        });
      });
}

void Normalizer::add_strip(const Settings& step) {
  step.allow_only({"strip_left", "strip_right"});
  steps_.emplace_back([left = step.flag("strip_left", true), right = step.flag("strip_right", true)](
                          Piece& piece, Workspace&, ScratchText& output) {
    if (left) piece = piece.slice(trim_start(piece.text));
    output += right ? trim_end(piece.text) : piece.text;
  });
}

void Normalizer::add_character_map(CharacterMap map) {
  map_bytes_ += map.memory_bytes();
  steps_.emplace_back([map = std::move(map)](Piece& piece, Workspace&, ScratchText& output) {
    map.append_mapped(piece.text, output);
  });
}

Piece Normalizer::apply(Piece piece, Workspace& workspace) const {
  constexpr size_t kRoomForPrefixBytes = 16;
  for (size_t index = 0; index < steps_.size() && !piece.text.empty(); ++index) {
    ScratchText& output = workspace.normalized[index % 2];
    output.clear();
    output.reserve(piece.text.size() + kRoomForPrefixBytes);
    steps_[index](piece, workspace, output);
    piece.text = output;
  }
  return piece;
}

}  // namespace snug
