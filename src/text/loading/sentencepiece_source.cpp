// tokenizer.model and spiece.model. As in transformers, the file gives the pieces, and the tokenizer's class
// the steps around them.

#include <limits>

#include "base/error.h"
#include "checkpoint/model_path.h"
#include "text/loading/protobuf_reader.h"
#include "text/loading/tokenizer_source.h"

namespace snug {
namespace {

// Field numbers and enumerations of sentencepiece_model.proto.
constexpr uint64_t kModelPiece = 1, kModelTrainer = 2, kModelNormalizer = 3;
constexpr uint64_t kPieceText = 1, kPieceScore = 2, kPieceType = 3;
constexpr uint64_t kTrainerModelType = 3, kTrainerSpaceAsSuffix = 24, kTrainerByteFallback = 35;
constexpr uint64_t kNormalizerCharacterMap = 2;
constexpr uint64_t kUnigramModel = 1, kBpeModel = 2;
constexpr uint64_t kNormalPiece = 1, kUnknownPiece = 2, kControlPiece = 3, kUserPiece = 4;

constexpr uint32_t kUsualExtraIds = 100;

struct Entry {
  std::string text;
  float score = 0;
  uint64_t type = kNormalPiece;
};

class SentencePieceModel : public TokenizerSource {
 public:
  SentencePieceModel(const std::string& path, TokenizerConfig& config) : file_(model_path::open(path)) {
    summary_ = {.path = path, .model = Model::unigram};
    read_specs();
    const TokenizerClass& known =
        config.require_class(name_of(path) == "spiece.model" ? "T5Tokenizer" : "LlamaTokenizer", path);
    const Settings settings = config.settings();
    if (known.family == TokenizerClass::Family::t5) {
      summary_.always_ends_with_eos = true;
      extra_ids_ = settings.has("extra_ids") ? settings.count("extra_ids") : kUsualExtraIds;
      if (extra_ids_ > kMostTokens) settings.refuse_unsupported("so many 'extra_ids'");
    } else {
      character_map_.clear();
    }
    Json::Object steps = known.steps(settings).object();
    steps.emplace_back("model", count_pieces());
    description_ = std::move(steps);
    summary_.reading_bytes = character_map_.capacity();
  }

  [[nodiscard]] const Json& description() const override { return description_; }
  [[nodiscard]] std::string character_map() const override { return character_map_; }

  void for_each_token(const TokenVisitor& visit) const override {
    for_each_piece([&](TokenId id, const Entry& piece) {
      const bool never_merges = summary_.model == Model::scored_bpe && piece.type != kNormalPiece;
      visit(id, piece.text, never_merges ? std::numeric_limits<double>::quiet_NaN() : piece.score);
    });
  }

  void for_each_added_token(const AddedTokenVisitor& visit) const override {
    for_each_piece([&](TokenId id, const Entry& piece) {
      if (piece.type != kUnknownPiece && piece.type != kControlPiece && piece.type != kUserPiece) return;
      visit({.content = piece.text,
             .stated_id = id,
             .special = piece.type != kUserPiece,
             .authority = AddedToken::Authority::id_only});
    });
  }

 private:
  void read_specs() {
    ProtobufReader reader(file_);
    bool has_trainer = false;
    reader.for_each_field([&](uint64_t part) {
      if (part == kModelTrainer) {
        has_trainer = true;
        reader.for_each_field([&](uint64_t field) { read_trainer_field(reader, field); });
      } else if (part == kModelNormalizer) {
        reader.for_each_field([&](uint64_t field) {
          if (field == kNormalizerCharacterMap) reader.read_bytes(character_map_, kMiB);
        });
      }
    });
    // It follows the pieces, so this catches a file that was cut between two of them.
    if (!has_trainer) refuse_damaged(file_.path(), "the SentencePiece model is cut short");
  }

  void read_trainer_field(const ProtobufReader& reader, uint64_t field) {
    if (field == kTrainerModelType) {
      if (reader.integer() != kUnigramModel && reader.integer() != kBpeModel) {
        refuse_unsupported(file_.path(), "a SentencePiece model_type other than unigram and bpe");
      }
      summary_.model = reader.integer() == kBpeModel ? Model::scored_bpe : Model::unigram;
    } else if (field == kTrainerByteFallback) {
      has_byte_fallback_ = reader.integer() != 0;
    } else if (field == kTrainerSpaceAsSuffix && reader.integer() != 0) {
      refuse_unsupported(file_.path(), "the setting 'treat_whitespace_as_suffix'");
    }
  }

  // Returns the model's settings.
  Json count_pieces() {
    Json::Object model{{"byte_fallback", has_byte_fallback_}};
    for_each_piece([&](TokenId id, const Entry& piece) {
      ++summary_.vocabulary.ids;
      summary_.vocabulary.text_bytes += piece.text.size();
      if (piece.type != kUnknownPiece || model.size() > 1) return;
      if (summary_.model == Model::unigram) {
        model.emplace_back("unk_id", id);
      } else {
        model.emplace_back("unk_token", piece.text);
        model.emplace_back("fuse_unk", true);
      }
    });
    return model;
  }

  // T5's sentinels follow the file's pieces, counting down.
  void for_each_piece(const std::function<void(TokenId, const Entry&)>& visit) const {
    ProtobufReader reader(file_);
    TokenId id = 0;
    reader.for_each_field([&](uint64_t part) {
      if (part != kModelPiece) return;
      Entry piece;
      reader.for_each_field([&](uint64_t field) {
        if (field == kPieceText) reader.read_bytes(piece.text, kMostTokenBytes);
        if (field == kPieceScore) piece.score = reader.real();
        if (field == kPieceType) piece.type = reader.integer();
      });
      visit(id++, piece);
    });
    for (uint32_t left = extra_ids_; left > 0; --left) {
      visit(id++, {fmt::format("<extra_id_{}>", left - 1), 0, kControlPiece});
    }
  }

  InputFile file_;
  Json description_;
  std::string character_map_;
  uint32_t extra_ids_ = 0;
  bool has_byte_fallback_ = false;
};

}  // namespace

std::unique_ptr<TokenizerSource> open_sentencepiece(const std::string& path, TokenizerConfig& config) {
  return std::make_unique<SentencePieceModel>(path, config);
}

}  // namespace snug
