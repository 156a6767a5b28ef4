#include "text/text_stream.h"

#include "base/utf8.h"
#include "text/pipeline/pipeline.h"
#include "text/words/byte_alphabet.h"

namespace snug {
namespace {

constexpr std::string_view kReplacement = "\ufffd";
// Room for a run of byte tokens, so that push() seldom allocates.
constexpr size_t kUsualRunBytes = 1024;

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context)
    : pipeline_(tokenizer.pipeline_.get()), strips_left_(pipeline_->decoder.stripped_count()) {
  for (std::string* buffer : {&spelling_, &held_, &piece_}) {
    buffer->reserve(pipeline_->longest_token_bytes + kUsualRunBytes);
  }
  for (const TokenId token : context) push(token);
  // Whole characters are the prompt's; only an unfinished one stays held.
  emit(std::string_view(held_).substr(0, checked_bytes_));
  held_.erase(0, std::exchange(checked_bytes_, 0));
  const bool is_fallback = pipeline_->decoder.bytes() == Decoder::Bytes::fallback;
  replacements_in_context_ = is_fallback ? held_.size() : held_.empty() ? 0 : 1;
}

std::string_view TextStream::push(TokenId token) {
  piece_.clear();
  decode(token);
  return piece_;
}

std::string_view TextStream::finish() {
  piece_.clear();
  flush_held();
  return piece_;
}

void TextStream::decode(TokenId token) {
  const std::optional<AddedTokens::Decoded> added = pipeline_->added_tokens.decode(token);
  if (added ? added->special && !shows_special_ : !pipeline_->vocabulary.contains(token)) return;
  const Decoder& decoder = pipeline_->decoder;
  decoder.spell(added ? added->text : pipeline_->vocabulary.text(token), std::exchange(is_first_, false),
                spelling_);
  if (decoder.bytes() == Decoder::Bytes::byte_level) return add_byte_level(spelling_);
  if (decoder.bytes() == Decoder::Bytes::fallback) {
    if (const std::optional<char> byte = fallback_byte(spelling_)) return add_fallback_byte(*byte);
    flush_held();
  }
  emit(spelling_);
}

void TextStream::add_byte_level(std::string_view bytes) {
  held_ += bytes;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Utf8Character character = decode_utf8(rest);
    if (character.status == Utf8Status::incomplete) break;
    emit(character.status == Utf8Status::valid ? rest.substr(0, character.bytes) : kReplacement);
    rest.remove_prefix(character.bytes);
  }
  held_.erase(0, held_.size() - rest.size());
}

void TextStream::add_fallback_byte(char byte) {
  if (in_invalid_run_) return emit(kReplacement);
  held_ += byte;
  const Utf8Status status = decode_utf8(std::string_view(held_).substr(checked_bytes_)).status;
  if (status == Utf8Status::valid) checked_bytes_ = held_.size();
  if (status == Utf8Status::invalid) {
    flush_held();
    in_invalid_run_ = true;
  }
}

void TextStream::flush_held() {
  if (checked_bytes_ == held_.size()) {
    emit(held_);
  } else if (pipeline_->decoder.bytes() == Decoder::Bytes::byte_level) {
    emit(kReplacement);
  } else {
    for (size_t count = 0; count < held_.size(); ++count) emit(kReplacement);
  }
  held_.clear();
  checked_bytes_ = 0;
  in_invalid_run_ = false;
}

void TextStream::emit(std::string_view text) {
  const std::string& stripped = pipeline_->decoder.stripped();
  for (; strips_left_ > 0 && text.starts_with(stripped); --strips_left_) text.remove_prefix(stripped.size());
  if (text.empty()) return;
  strips_left_ = 0;
  if (replacements_in_context_ > 0 && text == kReplacement) {
    --replacements_in_context_;
    return;
  }
  replacements_in_context_ = 0;
  piece_ += text;
}

}  // namespace snug
