#include "text/pipeline/decoder.h"

#include "text/pipeline/pre_tokenizer.h"
#include "text/words/byte_alphabet.h"

namespace snug {
namespace {

// In one pass, in place; `to` is no longer than `from`.
void replace_all(std::string& text, std::string_view from, std::string_view to) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size();) {
    if (std::string_view(text).substr(at).starts_with(from)) {
      kept += to.copy(&text[kept], to.size());
      at += from.size();
    } else {
      text[kept++] = text[at++];
    }
  }
  text.resize(kept);
}

}  // namespace

Decoder::Decoder(const Settings& description) : joins_with_spaces_(description.json().is_null()) {
  bool is_fused = false;
  for (const Settings& step : description.steps("decoders")) {
    const std::string& type = step.type();
    const bool sees_tokens = !is_fused && bytes_ == Bytes::none;
    if (type == "Replace" && sees_tokens) {
      add_replace(step);
    } else if (type == "Metaspace" && sees_tokens) {
      const Metaspace metaspace(step);
      replacements_.push_back({metaspace.marker, " ", metaspace.prepend != Metaspace::Prepend::never});
    } else if (type == "WordPiece" && sees_tokens && replacements_.empty() && !joins_with_spaces_) {
      add_word_piece(step);
    } else if (type == "ByteLevel" && sees_tokens && replacements_.empty()) {
      step.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
      bytes_ = Bytes::byte_level;
      is_fused = true;
    } else if (type == "ByteFallback" && sees_tokens) {
      step.allow_only({});
      bytes_ = Bytes::fallback;
    } else if (type == "Fuse") {
      step.allow_only({});
      is_fused = true;
    } else if (type == "Strip" && is_fused && stripped_.empty()) {
      add_strip(step);
    } else if (type == "Replace" || type == "Metaspace" || type == "ByteLevel" || type == "ByteFallback" ||
               type == "Strip") {
      step.refuse_unsupported("'" + type + "' at this place among the decoders");
    } else {
      step.refuse_type();
    }
  }
}

void Decoder::add_replace(const Settings& step) {
  step.allow_only({"pattern", "content"});
  const Settings pattern = step.child("pattern");
  pattern.allow_only({"String"});
  const Replacement replacement{pattern.word("String"), step.word("content")};
  if (replacement.from.empty() || replacement.to.size() > replacement.from.size()) {
    step.refuse_unsupported("a 'Replace' that lengthens the text");
  }
  replacements_.push_back(replacement);
}

void Decoder::add_word_piece(const Settings& step) {
  step.allow_only({"prefix", "cleanup"});
  joins_with_spaces_ = true;
  replacements_.push_back({" " + step.word("prefix"), ""});
  if (!step.flag("cleanup", true)) return;
  for (const std::string ending : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"})
    replacements_.push_back({" " + ending, ending});
}

void Decoder::add_strip(const Settings& step) {
  step.allow_only({"content", "start", "stop"});
  if (step.count("stop") != 0) step.refuse_unsupported("a 'Strip' with a 'stop'");
  stripped_ = step.character("content");
  stripped_count_ = step.count("start");
}

void Decoder::spell(std::string_view token, bool is_first, std::string& output) const {
  output.assign(joins_with_spaces_ && !is_first ? 1 : 0, ' ');
  if (bytes_ == Bytes::byte_level) return append_spelt_bytes(token, output);
  output += token;
  for (const Replacement& replacement : replacements_) {
    const bool vanishes = is_first && replacement.vanishes_in_first_token;
    replace_all(output, replacement.from, vanishes ? std::string_view() : replacement.to);
  }
}

}  // namespace snug
