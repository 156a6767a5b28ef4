#pragma once

#include <memory>
#include <string>

#include "text/loading/tokenizer_source.h"
#include "text/pipeline/pipeline.h"
#include "text/tokenizer.h"

namespace snug {

// Loads in two stages. The constructor reads the settings and counts the tables, which gives the memory
// that build() will take: it allocates each table once, at its final size.
class Loader {
 public:
  // The name of the file that holds the folder's vocabulary; empty if there is none.
  static std::string_view find_vocabulary(const std::string& folder);

  explicit Loader(const std::string& folder);

  [[nodiscard]] TokenizerMemory memory() const;
  // Call it once.
  std::unique_ptr<const Pipeline> build();

 private:
  [[nodiscard]] Settings description(std::string_view key) const;
  void check_limits() const;
  void for_each_added_token(const AddedTokenVisitor& visit) const;
  void build_model();
  void build_added_tokens();
  void build_surround();
  // kNoToken if there is none.
  [[nodiscard]] TokenId named_token(std::string_view key) const;

  TokenizerConfig config_;
  std::unique_ptr<TokenizerSource> source_;
  std::unique_ptr<Pipeline> pipeline_;
  AddedTokensSize added_size_;
};

}  // namespace snug
