#include "text/loading/tokenizer_class.h"

#include <array>

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

using Family = TokenizerClass::Family;

constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr std::array<TokenizerClass, 8> kClasses = {{
    {Family::gpt2, "GPT2Tokenizer", "gpt2 gptj gpt_neo gpt_bigcode opt", kEndOfText, kEndOfText, kEndOfText,
     ""},
    {Family::neox, "GPTNeoXTokenizer", "gpt_neox", kEndOfText, kEndOfText, kEndOfText, "<|padding|>"},
    {Family::qwen2, "Qwen2Tokenizer", "qwen2 qwen2_moe qwen3 qwen3_moe", "", kEndOfText, kEndOfText,
     kEndOfText},
    {Family::llama, "LlamaTokenizer", "llama mistral mixtral", "<s>", "</s>", "<unk>", ""},
    {Family::gemma, "GemmaTokenizer", "gemma gemma2 gemma3 gemma3_text", "<bos>", "<eos>", "<unk>", "<pad>"},
    {Family::t5, "T5Tokenizer", "t5 mt5", "", "</s>", "<unk>", "<pad>"},
    {Family::bert, "BertTokenizer", "bert", "", "", "[UNK]", "[PAD]"},
    {Family::bert, "DistilBertTokenizer", "distilbert", "", "", "[UNK]", "[PAD]"},
}};

constexpr std::string_view kNfc = R"({"type": "NFC"})";
constexpr std::string_view kSpacesToMarkers =
    R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})";
constexpr std::string_view kMetaspace = R"({"type": "Metaspace", "replacement": "▁"})";
constexpr std::string_view kByteLevelDecoder = R"({"type": "ByteLevel"})";
constexpr std::string_view kFallbackDecoders =
    R"({"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"})";
constexpr std::string_view kStripOneSpace = R"(, {"type": "Strip", "content": " ", "start": 1, "stop": 0})";
constexpr std::string_view kQwen2Split =
    R"({"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})"
    R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}, )";

// Each argument is the inside of a JSON list.
Json describe(std::string_view normalizers, std::string_view pre_tokenizers, std::string_view decoders) {
  return Json::parse(fmt::format(R"({{"normalizer": {{"type": "Sequence", "normalizers": [{}]}},
                                      "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{}]}},
                                      "decoder": {{"type": "Sequence", "decoders": [{}]}}}})",
                                 normalizers, pre_tokenizers, decoders),
                     "a tokenizer class");
}

Json describe_byte_level(Family family, const Settings& config) {
  const bool is_qwen2 = family == Family::qwen2;
  return describe(family == Family::gpt2 ? "" : kNfc,
                  fmt::format(R"({}{{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": {}}})",
                              is_qwen2 ? kQwen2Split : "", config.flag("add_prefix_space", false), !is_qwen2),
                  kByteLevelDecoder);
}

Json describe_llama(const Settings& config) {
  const bool adds_space = config.flag("add_prefix_space", true);
  const std::string_view scheme = !adds_space ? "never" : config.flag("legacy", false) ? "always" : "first";
  return describe(
      "",
      fmt::format(R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}})",
                  scheme),
      fmt::format("{}{}", kFallbackDecoders, adds_space ? kStripOneSpace : ""));
}

Json describe_bert(const Settings& config) {
  const bool lowers = config.flag("do_lower_case", true);
  return describe(
      fmt::format(
          R"({{"type": "BertNormalizer", "handle_chinese_chars": {}, "strip_accents": {}, "lowercase": {}}})",
          config.flag("tokenize_chinese_chars", true), config.flag("strip_accents", lowers), lowers),
      R"({"type": "BertPreTokenizer"})", R"({"type": "WordPiece", "prefix": "##"})");
}

}  // namespace

const TokenizerClass* TokenizerClass::named(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name == "LLaMATokenizer") name = "LlamaTokenizer";  // The spelling of the first conversions.
  for (const TokenizerClass& known : kClasses) {
    if (known.name == name) return &known;
  }
  return nullptr;
}

const TokenizerClass* TokenizerClass::of_model_type(std::string_view model_type) {
  for (const TokenizerClass& known : kClasses) {
    for (const std::string_view type : split(known.model_types, ' ')) {
      if (type == model_type) return &known;
    }
  }
  return nullptr;
}

Json TokenizerClass::steps(const Settings& config) const {
  if (is_byte_level()) return describe_byte_level(family, config);
  if (family == Family::bert) return describe_bert(config);
  if (family == Family::llama) return describe_llama(config);
  if (family == Family::gemma) return describe(kSpacesToMarkers, "", kFallbackDecoders);
  return describe("", fmt::format(R"({{"type": "WhitespaceSplit"}}, {})", kMetaspace), kMetaspace);
}

}  // namespace snug
