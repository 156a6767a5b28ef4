// BERT's vocab.txt: a token on each line.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "checkpoint/model_path.h"
#include "text/loading/file_cursor.h"
#include "text/loading/tokenizer_source.h"

namespace snug {
namespace {

class WordList : public TokenizerSource {
 public:
  WordList(const std::string& path, TokenizerConfig& config) : file_(model_path::open(path)) {
    Json::Object steps = config.require_class("BertTokenizer", path).steps(config.settings()).object();
    const auto named = [&](std::string_view key, std::string_view otherwise) {
      return std::string(config.named_token(key).empty() ? otherwise : config.named_token(key));
    };
    specials_ = {named("cls_token", "[CLS]"), named("sep_token", "[SEP]"), named("mask_token", "[MASK]")};
    steps.emplace_back("model", Json::Object{{"unk_token", named("unk_token", "[UNK]")},
                                             {"continuing_subword_prefix", "##"},
                                             {"max_input_chars_per_word", 100}});
    summary_ = {.path = path, .model = Model::word_piece, .has_post_processor = true};
    Json::Object frame = {{"type", "BertProcessing"}};
    for_each_line(file_, [&](std::string_view line) {
      if (line == specials_[0] || line == specials_[1]) {
        frame.resize(std::min<size_t>(frame.size(), 8));  // A file may repeat them without end.
        frame.emplace_back(line == specials_[0] ? "cls" : "sep", Json::Array{"", summary_.vocabulary.ids});
      }
      ++summary_.vocabulary.ids;
      summary_.vocabulary.text_bytes += line.size();
    });
    steps.emplace_back("post_processor", std::move(frame));
    description_ = std::move(steps);
  }

  [[nodiscard]] const Json& description() const override { return description_; }
  void for_each_token(const TokenVisitor& visit) const override {
    TokenId id = 0;
    for_each_line(file_, [&](std::string_view line) { visit(id++, line, 0); });
  }
  void for_each_added_token(const AddedTokenVisitor& visit) const override {
    for (const std::string& content : specials_)
      visit({.content = content, .authority = AddedToken::Authority::named_special});
  }

 private:
  InputFile file_;
  std::array<std::string, 3> specials_;
  Json description_;
};

}  // namespace

std::unique_ptr<TokenizerSource> open_word_list(const std::string& path, TokenizerConfig& config) {
  return std::make_unique<WordList>(path, config);
}

}  // namespace snug
