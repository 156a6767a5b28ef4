// The comparison with the tokenizers library is in tests/e2e.

#include <random>
#include <thread>

#include "text/small_tokenizers.h"
#include "text/text_stream.h"

namespace snug {
namespace {

using namespace std::string_literals;

std::string field(char tag, const std::string& content) {
  return std::string{tag, static_cast<char>(content.size())} + content;
}

// A Unigram model: <unk>, </s>, ▁, a and ▁a, the last three at a score of -2. Its character map turns b into
// a.
std::string sentencepiece_model() {
  std::string model =
      field('\x0a', field('\x0a', "<unk>") + "\x18\x02") + field('\x0a', field('\x0a', "</s>") + "\x18\x03");
  for (const char* piece : {"▁", "a", "▁a"}) model += field('\x0a', field('\x0a', piece) + "\x15\0\0\0\xc0"s);
  const std::string map = "\x0c\0\0\0"s + "\0\x8c\x01\0"s + "b\x0d\0\0"s + "\0\0\0\x80"s + "a\0"s;
  return model + field('\x12', "\x18\x01") + field('\x1a', field('\x12', map));
}

testing::AssertionResult refuses(std::string_view json, std::string_view fragment) {
  return is_refused({"tokenizer.json", fragment}, [&] { load_file(json); });
}

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  const Tokenizer tokenizer = load_file(kByteLevelJson);
  EXPECT_EQ(tokenizer.encode("aab ab<end>aaaé", true), (Ids{0, 3, 4, 8, 7, 0, 5, 6}));
  EXPECT_EQ(tokenizer.encode("", true), Ids{});
  EXPECT_EQ(tokenizer.size(), 9);
  EXPECT_EQ(tokenizer.longest_token_bytes(), 5);
  EXPECT_EQ(tokenizer.eos_token(), std::nullopt);
}

TEST(Tokenizer, AddsSpecialTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = load_file(kFallbackJson);
  EXPECT_EQ(tokenizer.encode("a é", true), (Ids{0, 3, 1, 4, 5}));
  EXPECT_EQ(tokenizer.encode("a<s>a", false), (Ids{3, 0, 3}));
}

TEST(Tokenizer, EncodesOneGiantWord) {
  Ids expected(200'000, 7);
  expected.push_back(0);
  EXPECT_EQ(load_file(kByteLevelJson).encode(std::string(400'001, 'a'), false), expected);
}

TEST(Tokenizer, ServesSeveralThreads) {
  const Tokenizer tokenizer = load_file(kByteLevelJson);
  const auto work = [&] {
    for (int round = 0; round < 200; ++round) ASSERT_EQ(tokenizer.encode("ab ab", false), (Ids{3, 4}));
  };
  std::thread other(work);
  work();
  other.join();
}

TEST(Tokenizer, ReadsASentencePieceModel) {
  const Tokenizer tokenizer = load_file(sentencepiece_model(), "spiece.model");
  EXPECT_EQ(tokenizer.encode("ab  xy<extra_id_0>", true), (Ids{4, 3, 2, 0, 104, 1}));
  EXPECT_EQ(tokenizer.eos_token(), 1);
}

TEST(Tokenizer, ReadsTheEndTokenFromAConfigAsPythonWritesIt) {
  const TempFolder folder;
  EXPECT_FALSE(Tokenizer::exists(folder.path()));
  folder.write("tokenizer.json", kByteLevelJson);
  folder.write("config.json", R"({"low": -Infinity, "list": [NaN, Infinity]})");
  folder.write("tokenizer_config.json",
               "\xef\xbb\xbf"
               R"({"model_max_length": 1000000000000000019884624838656, "eos_token": {"content": "<end>"}})");
  EXPECT_TRUE(Tokenizer::exists(folder.path()));
  EXPECT_EQ(Tokenizer::load(folder.path()).eos_token(), 8);
}

TEST(Tokenizer, RefusesByNameWhatItCannotDo) {
  const auto normalizer = [](std::string_view step) { return with(kByteLevelJson, "null", step); };
  EXPECT_TRUE(refuses(normalizer(R"({"type": "Nmt"})"), "normalizer: snug does not support the type 'Nmt"));
  EXPECT_TRUE(refuses(normalizer(R"({"type": "NFC", "twice": true})"), "'twice'"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "BPE", "WordLevel"), "'WordLevel'"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, R"("vocab")", R"("dropout": 0.1, "vocab")"), "'dropout'"));
  EXPECT_TRUE(
      refuses(with(kByteLevelJson, R"("vocab")", R"("end_of_word_suffix": "</w>", "vocab")"), "suffix'"));
  EXPECT_TRUE(refuses(with(kFallbackJson, R"({"type": "Fuse"},)", ""), "'Strip' at this place"));
  for (const std::string construct :
       {"\\\\b", "(?m)", "{2}+", "[a&&b]", "[a[^b]]", "\\\\p{Han}", "(*F)", "("}) {
    EXPECT_TRUE(refuses(with(kFallbackJson, "\\\\s", "a" + construct), "regular expression")) << construct;
  }
}

TEST(Tokenizer, RefusesDamagedFiles) {
  EXPECT_TRUE(refuses("", "not valid JSON"));
  EXPECT_TRUE(refuses("[]", "JSON object"));
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  EXPECT_TRUE(refuses(std::string(kByteLevelJson) + "}", "not valid JSON"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "a a", "b a"), "the merge of 'b' and 'a'"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, ": 7", ": 6"), "repeats the id 6"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, ": 7", ": -7"), "'aa' has no valid id"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "<end>", "\\udc00"), "not UTF-8"));
  EXPECT_TRUE(refuses(with(kFallbackJson, "[0]", "[6]"), "not in the vocabulary"));
  EXPECT_TRUE(is_refused({"tokenizer.model", "not a SentencePiece model"},
                         [] { load_file("IQ== 0\nIg== 1\nIw== 2\n", "tokenizer.model"); }));
  EXPECT_TRUE(is_refused({"there is no tokenizer.json"}, [] { load_file("{}", "vocab.json"); }));
}

TEST(Tokenizer, LimitsWhatAFileMayAskFor) {
  EXPECT_TRUE(refuses(with(kByteLevelJson, ": 7", ": 4294967303"), "token ids"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "null", std::string(100'000, '[')), "nested"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "<end>", std::string(2'000'000, 'x')), "longer than the limit"));
  EXPECT_TRUE(refuses(with(kByteLevelJson, "<end>", std::string(20'000, 'x')), "a token of more than"));
}

TEST(Tokenizer, RefusesTextThatItCannotEncodeWithinItsBounds) {
  const auto encode = [](std::string_view json, const std::string& text) {
    return load_file(json).encode(text, false);
  };
  EXPECT_TRUE(is_refused({"Byte 2", "UTF-8"}, [&] { encode(kByteLevelJson, "a\xff"); }));
  const std::string backtracking = with(kFallbackJson, "\\\\s", "(a|aa)+$");
  EXPECT_TRUE(is_refused({"too costly"}, [&] { encode(backtracking, std::string(80, 'a') + "b"); }));
  const std::string swelling =
      with(kFallbackJson, R"("content": "▁")", R"("content": ")" + std::string(200, 'a') + '"');
  EXPECT_TRUE(is_refused({"expands this text"}, [&] { encode(swelling, std::string(100'000, ' ')); }));
}

TEST(Tokenizer, WorksOrRefusesAfterAnySmallDamage) {
  constexpr std::string_view kBytes = "019-.e\"[]{}\\a \x01\x02\x0a\x12\x7f\x80\xff";
  const std::vector<std::pair<std::string, std::string>> files = {
      {"tokenizer.json", std::string(kByteLevelJson)},
      {"tokenizer.json", std::string(kFallbackJson)},
      {"spiece.model", sentencepiece_model()}};
  std::mt19937 random(1);
  for (const auto& [name, content] : files) {
    int refused = 0;
    for (int round = 0; round < 300; ++round) {
      std::string damaged = content;
      damaged[random() % damaged.size()] = kBytes[random() % kBytes.size()];
      if (round % 10 == 0) damaged.resize(random() % damaged.size());
      try {
        const Tokenizer tokenizer = load_file(damaged, name);
        TextStream stream(tokenizer, {});
        for (const TokenId id : tokenizer.encode("ab a<s> é<end>", true)) {
          ASSERT_LT(id, tokenizer.size());
          stream.push(id);
        }
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::bad_input) << error.what();
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, 300);
  }
}

}  // namespace
}  // namespace snug
