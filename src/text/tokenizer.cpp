#include "text/tokenizer.h"

#include <malloc.h>

#include "base/error.h"
#include "base/utf8.h"
#include "checkpoint/gguf/metadata.h"
#include "text/loading/loader.h"
#include "text/words/byte_alphabet.h"

namespace snug {
namespace {

// Positions within a word must fit in 31 bits.
constexpr uint64_t kMostTextBytes = 256 * kMiB;
// One giant word takes about 14 bytes a byte; the rest is room for normalisers that lengthen the text.
constexpr uint64_t kScratchBytesPerTextByte = 24;
constexpr uint64_t kFixedScratchBytes = 256 * kKiB;

uint64_t scratch_bytes(uint64_t text_bytes) {
  return kFixedScratchBytes + kScratchBytesPerTextByte * text_bytes;
}

// The allocator keeps freed pages unless it is told not to.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void append_ids(const Pipeline& pipeline, std::string_view text, Scratch& scratch, ScratchNumbers& ids) {
  Workspace workspace(scratch);
  const PreTokenizer::WordVisitor on_word = [&](std::string_view word) {
    pipeline.model->encode(word, workspace, ids);
  };
  const AddedTokens::PartVisitor on_normalized = [&](Piece part, TokenId id) {
    if (id != kNoToken) return ids.push_back(id);
    pipeline.pre_tokenizer.for_each_word(part, workspace, on_word);
  };
  pipeline.added_tokens.for_each_part({text, true}, false, [&](Piece part, TokenId id) {
    if (id != kNoToken) return ids.push_back(id);
    pipeline.added_tokens.for_each_part(pipeline.normalizer.apply(part, workspace), true, on_normalized);
  });
}

}  // namespace

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&& other) noexcept = default;
Tokenizer::~Tokenizer() = default;

bool Tokenizer::exists(const std::string& folder) {
  return gguf::is_gguf_file(folder) || !Loader::find_vocabulary(folder).empty();
}

TokenizerMemory Tokenizer::measure(const std::string& folder) {
  const TokenizerMemory memory = Loader(folder).memory();
  return_free_memory();
  return memory;
}

Tokenizer Tokenizer::load(const std::string& folder) {
  Tokenizer tokenizer(Loader(folder).build());
  return_free_memory();
  return tokenizer;
}

bool Tokenizer::is_special(TokenId token) const {
  const std::optional<AddedTokens::Decoded> added = pipeline_->added_tokens.decode(token);
  return added && added->special;
}

std::string Tokenizer::bytes_of(TokenId token) const {
  if (const std::optional<AddedTokens::Decoded> added = pipeline_->added_tokens.decode(token))
    return std::string(added->text);
  if (!pipeline_->vocabulary.contains(token)) return "";
  std::string bytes;
  pipeline_->decoder.spell(pipeline_->vocabulary.text(token), false, bytes);
  const std::optional<char> byte =
      pipeline_->decoder.bytes() == Decoder::Bytes::fallback ? fallback_byte(bytes) : std::nullopt;
  return byte ? std::string(1, *byte) : bytes;
}

std::string Tokenizer::name_of(TokenId token) const {
  if (const std::optional<AddedTokens::Decoded> added = pipeline_->added_tokens.decode(token))
    return std::string(added->text);
  return pipeline_->vocabulary.contains(token) ? std::string(pipeline_->vocabulary.text(token)) : "";
}

uint64_t Tokenizer::encoding_peak_bytes(uint64_t text_bytes) {
  return scratch_bytes(text_bytes) + RegexMatcher::kMostBytes;
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (text.size() > kMostTextBytes) {
    refuse("The text is larger than the limit of {}. Use a shorter one.", format_byte_size(kMostTextBytes));
  }
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    refuse("Byte {} of the text is not valid UTF-8. Convert the text to UTF-8 and try again.", at + 1);
  }
  Scratch scratch(scratch_bytes(text.size()));
  ScratchNumbers ids(&scratch);
  ids.reserve(text.size() + 2 * Surround::kMostIds);
  const Surround& surround = pipeline_->surround;
  if (add_special_tokens) ids.insert(ids.end(), surround.before.begin(), surround.before.end());
  append_ids(*pipeline_, text, scratch, ids);
  if (add_special_tokens) ids.insert(ids.end(), surround.after.begin(), surround.after.end());
  scratch.charge(ids.size() * sizeof(TokenId));
  return {ids.begin(), ids.end()};
}

const std::vector<TokenId>& Tokenizer::start_tokens() const { return pipeline_->surround.before; }
const Surround& Tokenizer::surround() const { return pipeline_->surround; }
size_t Tokenizer::size() const { return pipeline_->id_limit; }
size_t Tokenizer::longest_token_bytes() const { return pipeline_->longest_token_bytes; }
std::optional<TokenId> Tokenizer::eos_token() const { return pipeline_->eos_token; }

}  // namespace snug
