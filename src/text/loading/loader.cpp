#include "text/loading/loader.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/utf8.h"
#include "checkpoint/gguf/metadata.h"
#include "checkpoint/model_path.h"
#include "text/words/bpe.h"
#include "text/words/unigram.h"
#include "text/words/word_piece.h"

namespace snug {
namespace {

// Our code and the libraries' tables once they are touched, the small parts, and page rounding.
constexpr uint64_t kFixedResidentBytes = 2 * kMiB;
// File buffers, one table entry, the text of a pattern, and the scratch below.
constexpr uint64_t kFixedLoadingBytes = 768 * kKiB;
constexpr uint64_t kNormalizingScratchBytes = 256 * kKiB;
// What PCRE2 takes while it makes machine code, for each byte of the result.
constexpr uint64_t kCompilingBytesPerByte = 4;

// Classes name these whether or not the files do.
constexpr std::array<std::string_view, 4> kDefaultTokens = {"bos_token", "eos_token", "unk_token",
                                                            "pad_token"};

using Model = TokenizerSource::Model;

std::unique_ptr<TokenizerSource> open_source(const std::string& folder, TokenizerConfig& config) {
  if (gguf::is_gguf_file(folder)) return open_gguf_tokenizer(folder);
  const std::string_view name = Loader::find_vocabulary(folder);
  if (name.empty()) {
    refuse(
        "{}: there is no tokenizer.json, tekken.json, tokenizer.model, spiece.model, tiktoken.model, "
        "vocab.txt, or "
        "vocab.json with merges.txt. Copy "
        "the tokenizer's files from the original model, or give the prompt with --token-ids.",
        folder);
  }
  const std::string path = join_path(folder, name);
  if (name == "tokenizer.json") return open_tokenizer_json(path);
  if (name == "tekken.json") return open_tekken(path, config);
  if (name == "tiktoken.model") return open_tiktoken(path, config);
  if (name == "vocab.txt") return open_word_list(path, config);
  if (name == "vocab.json") return open_vocab_and_merges(path, join_path(folder, "merges.txt"), config);
  return open_sentencepiece(path, config);
}

// Each byte that is not part of a character may become a U+FFFD.
size_t decoded_bytes(std::string_view spelling) {
  size_t bytes = 0;
  while (!spelling.empty()) {
    const Utf8Character character = decode_utf8(spelling);
    bytes += character.status == Utf8Status::valid ? character.bytes : 3 * character.bytes;
    spelling.remove_prefix(character.bytes);
  }
  return bytes;
}

size_t find_longest_token_bytes(const Pipeline& pipeline) {
  size_t longest_bytes = 0;
  std::string spelling;
  for (TokenId id = 0; id < pipeline.id_limit; ++id) {
    const std::optional<AddedTokens::Decoded> added = pipeline.added_tokens.decode(id);
    if (!added && !pipeline.vocabulary.contains(id)) continue;
    pipeline.decoder.spell(added ? added->text : pipeline.vocabulary.text(id), false, spelling);
    longest_bytes = std::max(longest_bytes, decoded_bytes(spelling));
  }
  return longest_bytes;
}

}  // namespace

std::string_view Loader::find_vocabulary(const std::string& folder) {
  for (const std::string_view name :
       {"tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "tiktoken.model"}) {
    if (model_path::is_file(join_path(folder, name))) return name;
  }
  if (model_path::is_file(join_path(folder, "vocab.json")) &&
      model_path::is_file(join_path(folder, "merges.txt")))
    return "vocab.json";
  return model_path::is_file(join_path(folder, "vocab.txt")) ? "vocab.txt" : "";
}

Loader::Loader(const std::string& folder)
    : config_(folder), source_(open_source(folder, config_)), pipeline_(std::make_unique<Pipeline>()) {
  if (std::string map = source_->character_map(); !map.empty()) {
    pipeline_->normalizer.add_character_map(CharacterMap(std::move(map), source_->summary().path));
  }
  pipeline_->normalizer.add_steps(description("normalizer"));
  pipeline_->pre_tokenizer.add_steps(description("pre_tokenizer"));
  pipeline_->decoder = Decoder(description("decoder"));

  Scratch scratch(kNormalizingScratchBytes);
  Workspace workspace(scratch);
  for_each_added_token(
      [&](const AddedToken& token) { added_size_.count(token, pipeline_->normalizer, workspace); });
  for (const std::string_view key : kDefaultTokens) {
    added_size_.count({.content = config_.named_token(key)}, pipeline_->normalizer, workspace);
  }
  check_limits();
}

Settings Loader::description(std::string_view key) const {
  return Settings(source_->description(), source_->summary().path).child(key);
}

void Loader::check_limits() const {
  const TokenizerSource::Summary& summary = source_->summary();
  if (summary.vocabulary.ids == 0) refuse_damaged(summary.path, "the vocabulary is empty");
  if (std::max(summary.vocabulary.ids, added_size_.contents.ids) > kMostTokens) {
    refuse_unsupported(summary.path, fmt::format("more than {} token ids", kMostTokens));
  }
  if (summary.merges > kMostMerges)
    refuse_unsupported(summary.path, fmt::format("more than {} merges", kMostMerges));
}

void Loader::for_each_added_token(const AddedTokenVisitor& visit) const {
  source_->for_each_added_token(visit);
  config_.for_each_numbered_token(visit);
  config_.for_each_named_token(visit);
}

TokenizerMemory Loader::memory() const {
  const TokenizerSource::Summary& summary = source_->summary();
  const uint64_t model_bytes = summary.model == Model::listed_bpe ? ListedMerges::memory_bytes(summary.merges)
                                                                  : sizeof(double) * summary.vocabulary.ids;
  const uint64_t pattern_bytes =
      pipeline_->normalizer.pattern_bytes() + pipeline_->pre_tokenizer.pattern_bytes();
  const uint64_t resident_bytes = kFixedResidentBytes + pattern_bytes + pipeline_->normalizer.map_bytes() +
                                  Vocabulary::memory_bytes(summary.vocabulary) + model_bytes +
                                  AddedTokens::memory_bytes(added_size_);
  const uint64_t passing_bytes = kFixedLoadingBytes + summary.reading_bytes + config_.peak_bytes() +
                                 kCompilingBytesPerByte * pattern_bytes;
  return {resident_bytes + passing_bytes, resident_bytes};
}

std::unique_ptr<const Pipeline> Loader::build() {
  build_model();
  build_added_tokens();
  pipeline_->id_limit = std::max(pipeline_->vocabulary.size(), pipeline_->added_tokens.id_limit());
  pipeline_->longest_token_bytes = find_longest_token_bytes(*pipeline_);
  pipeline_->eos_token = source_->summary().eos_token;
  if (const TokenId eos = named_token("eos_token"); eos != kNoToken) pipeline_->eos_token = eos;
  build_surround();
  return std::move(pipeline_);
}

void Loader::build_model() {
  const TokenizerSource::Summary& summary = source_->summary();
  Vocabulary& vocabulary = pipeline_->vocabulary = Vocabulary(summary.vocabulary, summary.path);
  std::vector<double> scores(summary.model == Model::listed_bpe ? 0 : summary.vocabulary.ids);
  source_->for_each_token([&](TokenId id, std::string_view text, double score) {
    vocabulary.add(id, text);
    if (!scores.empty()) scores[id] = score;
  });

  const Settings model = description("model");
  if (summary.model == Model::unigram) {
    pipeline_->model = std::make_unique<Unigram>(model, vocabulary, std::move(scores));
  } else if (summary.model == Model::word_piece) {
    pipeline_->model = std::make_unique<WordPiece>(model, vocabulary);
  } else if (summary.model == Model::scored_bpe) {
    pipeline_->model = std::make_unique<Bpe>(model, vocabulary,
                                             std::make_unique<ScoredMerges>(vocabulary, std::move(scores)));
  } else {
    // The settings are checked first: an unsupported prefix would otherwise show as a damaged merge.
    auto rules = std::make_unique<ListedMerges>(vocabulary, summary.merges);
    ListedMerges& merges = *rules;
    pipeline_->model = std::make_unique<Bpe>(model, vocabulary, std::move(rules));
    source_->for_each_merge(
        [&](std::string_view left, std::string_view right) { return merges.add(left, right); });
  }
}

void Loader::build_added_tokens() {
  AddedTokens& added = pipeline_->added_tokens = AddedTokens(added_size_, source_->summary().path);
  for_each_added_token([&](const AddedToken& token) { added.add(token); });
  // A class's default that the tokenizer lacks would get an id that the model has never seen.
  for (const std::string_view key : kDefaultTokens) {
    const std::string_view content = config_.named_token(key);
    if (pipeline_->vocabulary.find(content) != kNoToken && !added.contains(content))
      added.add({.content = content});
  }
  Scratch scratch(kNormalizingScratchBytes);
  Workspace workspace(scratch);
  added.finish(pipeline_->vocabulary, pipeline_->normalizer, workspace);
}

TokenId Loader::named_token(std::string_view key) const {
  return pipeline_->added_tokens.find(config_.named_token(key));
}

void Loader::build_surround() {
  const TokenizerSource::Summary& summary = source_->summary();
  Surround& surround = pipeline_->surround;
  if (summary.surround) {
    surround = *summary.surround;
    return;
  }
  if (summary.has_post_processor) {
    surround = read_post_processor(description("post_processor"), pipeline_->id_limit);
    return;
  }
  const Settings settings = config_.settings();
  const TokenId bos = named_token("bos_token");
  if (bos != kNoToken && !summary.always_ends_with_eos && settings.flag("add_bos_token", false)) {
    surround.before = {bos};
  }
  if (pipeline_->eos_token && (summary.always_ends_with_eos || settings.flag("add_eos_token", false))) {
    surround.after = {*pipeline_->eos_token};
  }
  surround.pair = {surround.before, surround.after, surround.after, surround.after.size()};
  std::ranges::copy(surround.before, std::back_inserter(surround.pair->between));
}

}  // namespace snug
