#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/loading/tokenizer_config.h"
#include "text/pipeline/added_tokens.h"
#include "text/pipeline/post_processor.h"

namespace snug {

// A tokenizer's main files, in any format. Opening reads them once, to count; the tables are read again
// when there is room for them.
class TokenizerSource {
 public:
  enum class Model { listed_bpe, scored_bpe, unigram, word_piece };
  using TokenVisitor = std::function<void(TokenId id, std::string_view text, double score)>;
  // Returns false if the vocabulary lacks a part.
  using MergeVisitor = std::function<bool(std::string_view left, std::string_view right)>;

  struct Summary {
    std::string path;
    Model model = Model::listed_bpe;
    VocabularySize vocabulary;
    uint64_t merges = 0;
    uint64_t reading_bytes = 0;  // The most that the source itself holds, beyond fixed buffers.
    // Without a post-processor of its own, the config says which special tokens go around a text.
    bool has_post_processor = false;
    bool always_ends_with_eos = false;
    // A source that knows these itself overrules all that.
    std::optional<Surround> surround;
    std::optional<TokenId> eos_token;
  };

  virtual ~TokenizerSource() = default;

  [[nodiscard]] const Summary& summary() const { return summary_; }
  // What tokenizer.json would hold, less its tables.
  [[nodiscard]] virtual const Json& description() const = 0;
  // A precompiled normaliser that comes before those described, or nothing.
  [[nodiscard]] virtual std::string character_map() const { return {}; }

  virtual void for_each_token(const TokenVisitor& visit) const = 0;
  virtual void for_each_merge(const MergeVisitor& /*visit*/) const {}
  virtual void for_each_added_token(const AddedTokenVisitor& /*visit*/) const {}

 protected:
  Summary summary_;
};

std::unique_ptr<TokenizerSource> open_tokenizer_json(const std::string& path);
std::unique_ptr<TokenizerSource> open_vocab_and_merges(const std::string& vocab_path,
                                                       const std::string& merges_path,
                                                       TokenizerConfig& config);
std::unique_ptr<TokenizerSource> open_word_list(const std::string& path, TokenizerConfig& config);
std::unique_ptr<TokenizerSource> open_sentencepiece(const std::string& path, TokenizerConfig& config);
std::unique_ptr<TokenizerSource> open_tekken(const std::string& path, const TokenizerConfig& config);
std::unique_ptr<TokenizerSource> open_tiktoken(const std::string& path, const TokenizerConfig& config);
std::unique_ptr<TokenizerSource> open_gguf_tokenizer(const std::string& path);

}  // namespace snug
