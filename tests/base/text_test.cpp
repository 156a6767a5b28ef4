// Sizes, JSON, UTF-8 and the other readers of text.

#include <cmath>

#include "base/byte_size.h"
#include "base/json.h"
#include "base/saved_text.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "support/support.h"

namespace snug {
namespace {

using namespace std::string_view_literals;

TEST(ByteSize, IsBinaryUnlessItEndsInAPlainB) {
  const std::pair<std::string_view, uint64_t> sizes[] = {
      {"512MiB", 512 * kMiB},   {"14.5 GiB", 14848 * kMiB}, {"16Gi", 16 * kGiB}, {"16g", 16 * kGiB},
      {"16GB", 16'000'000'000}, {" 1.1kb\n", 1100},         {"4096", 4096},      {"2tIb", 2048 * kGiB}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_byte_size(text, "--ram"), bytes) << text;
}

TEST(ByteSize, RefusesAllElse) {
  for (const char* text :
       {"", "GiB", "0", "-1g", "1e3", "nan", "inf", "1,5g", "1 gigs", "1x", "9999999PiB"}) {
    EXPECT_TRUE(is_refused({"--ram", "512MiB"}, [&] { parse_byte_size(text, "--ram"); })) << text;
  }
}

TEST(ByteSize, IsShownInThreeOrFourDigits) {
  EXPECT_EQ(format_byte_size(1023), "1023 B");
  EXPECT_EQ(format_byte_size(2'470'000'000), "2.30 GiB");
  EXPECT_EQ(format_byte_size(10 * kMiB - 1), "10.0 MiB");
  EXPECT_EQ(format_byte_size(1000 * kKiB), "1000 KiB");
  EXPECT_EQ(format_byte_size(UINT64_MAX), "16.0 EiB");
}

Json parse(std::string_view text) { return Json::parse(text, "a.json"); }

TEST(Json, KeepsOrderTypesAndDigits) {
  const std::string text =
      R"({"z": [1, -2.5, 0.1, true, null, {}], "a": "é\n\"", "n": -9223372036854775808})";
  EXPECT_EQ(parse(text).dump(), text);
  const std::string edges = R"(["\u0000\u001f\t\\/", 1.0, -0.0, 1e-05, 0.0001, 1e+22, 5e-324])";
  EXPECT_EQ(parse(edges).dump(), edges);
  EXPECT_EQ(parse("[NaN, -Infinity]").dump(), "[null, null]");
  EXPECT_TRUE(parse("9223372036854775807").is_integer());
  EXPECT_EQ(parse("9223372036854775808").number(), 0x1p63);
  EXPECT_EQ(parse(R"("\ud83d\ude00")").string(), "😀");
  EXPECT_EQ(Json("cut \xe2\x82").dump(), "\"cut \xef\xbf\xbd\"");
}

TEST(Json, FindsTheLastOfRepeatedKeys) {
  const Json value = parse(R"({"a": 1, "a": 2})");
  EXPECT_EQ(value["a"].integer(), 2);
  EXPECT_EQ(value.find("b"), nullptr);
  EXPECT_TRUE(value["a"]["b"].is_null());
}

TEST(Json, ReadsPythonsWordsForNumbersThatAreNotFinite) {
  const Json::Array items =
      parse(R"([NaN,Infinity, -Infinity , "\"NaN\\", 0E7, 0E+00000, {"a":NaN}])").array();
  EXPECT_TRUE(std::isnan(items[0].number()));
  EXPECT_EQ(items[1].number(), INFINITY);
  EXPECT_EQ(items[2].number(), -INFINITY);
  EXPECT_EQ(items[3].string(), "\"NaN\\");
  EXPECT_EQ(items[4].number(), 0);
  EXPECT_EQ(items[5].number(), 0);
  EXPECT_TRUE(std::isnan(items[6]["a"].number()));
}

TEST(Json, RefusesWhatIsNotJson) {
  for (const std::string_view text : {""sv, "{"sv, "[1,]"sv, "{} {}"sv, "\"\\"sv, "\"\xff\""sv, "1e999"sv,
                                      "[1NaN]"sv, "[NaN5]"sv, "[-NaN]"sv, "[1.Infinity]"sv, "{NaN: 1}"sv,
                                      "[Inf]"sv, "[NaN.5]"sv, "[NInf]"sv, "1\0 2"sv, R"("\udc00")"sv}) {
    EXPECT_TRUE(is_refused({"a.json", "line 1"}, [&] { parse(text); })) << text;
  }
  EXPECT_TRUE(is_refused({"line 3"}, [] { parse("[NaN,\r\n1,\r\nx]"); }));
}

TEST(Json, LimitsDepthAndSize) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse(nested(Json::kMostDepth)).is_array());
  for (const size_t depth : {Json::kMostDepth + 1, size_t{100'000}}) {
    EXPECT_TRUE(is_refused({"a.json", "nested"}, [&] { parse(nested(depth)); }));
  }
  const TempFolder folder;
  const std::string path = folder.write("a.json", "[1, 2]");
  EXPECT_EQ(Json::read_file(path, 6).array().size(), 2U);
  EXPECT_TRUE(is_refused({path}, [&] { Json::read_file(path, 5); }));
}

TEST(Json, ReadsAFileHoweverWindowsSavedIt) {
  const TempFolder folder;
  for (const std::string_view text : {"\xef\xbb\xbf[]\r\n"sv, "\xff\xfe[\0]\0"sv, "\xfe\xff\0[\0]"sv}) {
    EXPECT_EQ(Json::read_file(folder.write("a.json", text), 100).dump(), "[]");
  }
}

TEST(Json, LeavesOutWhatAConsumerTakes) {
  std::string taken;
  const auto take_integers = [&](const std::vector<std::string>& path, Json& value) {
    if (value.is_integer()) taken += join(path, "/") + "=" + value.dump() + " ";
    return value.is_integer();
  };
  EXPECT_EQ(Json::parse(R"({"a": {"b": 1, "c": [2, "x"]}})", "a.json", take_integers).dump(),
            R"({"a": {"c": ["x"]}})");
  EXPECT_EQ(taken, "a/b=1 a/c/=2 ");
}

TEST(Utf8, RoundTripsEveryCharacterAndNoSurrogate) {
  std::string text;
  for (char32_t code = 0; code <= 0x10ffff; ++code) {
    text.clear();
    append_utf8(text, code);
    const Utf8Character character = decode_utf8(text);
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (is_surrogate ? character.status == Utf8Status::invalid
                     : character.code_point == code && character.bytes == text.size())
      continue;
    FAIL() << static_cast<uint32_t>(code);
  }
  EXPECT_EQ(text, "\xf4\x8f\xbf\xbf");
}

TEST(Utf8, TellsWhatIsCutShortFromWhatIsWrong) {
  for (const char* wrong :
       {"\x80", "\xc0\x80", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xf5"}) {
    EXPECT_EQ(decode_utf8(wrong).status, Utf8Status::invalid);
    EXPECT_EQ(decode_utf8(wrong).bytes, 1U);
  }
  EXPECT_EQ(decode_utf8("\xf0\x9f\x98").status, Utf8Status::incomplete);
  EXPECT_EQ(decode_utf8("\xf0\x9f\x98!").status, Utf8Status::invalid);
  EXPECT_EQ(decode_utf8("\xf0\x9f\x98!").bytes, 3U);
  EXPECT_EQ(find_invalid_utf8("aé\xe9"), 3U);
  for (size_t at = 0; at <= 20; ++at) {
    EXPECT_EQ(find_invalid_utf8(std::string(20, 'a').insert(at, "\x80")), at);
    EXPECT_EQ(find_invalid_utf8(std::string(20, 'a').insert(at, "é")), std::string_view::npos);
  }
}

TEST(SavedText, GivesTheSameTextWhereverThePiecesAreCut) {
  const TempFolder folder;
  for (const std::string_view saved :
       {"a😀é"sv,
        "\xef\xbb\xbf"
        "a😀é"sv,
        "\xff\xfe"
        "a\0\x3d\xd8\x00\xde\xe9\0"sv,
        "\xfe\xff\0a\xd8\x3d\xde\0\0\xe9"sv, "\xff\xfe\0\0a\0\0\0\0\xf6\x01\0\xe9\0\0\0"sv,
        "\0\0\xfe\xff\0\0\0a\0\x01\xf6\0\0\0\0\xe9"sv}) {
    const InputFile file(folder.write("a.txt", saved));
    for (size_t piece_bytes = 1; piece_bytes <= saved.size(); ++piece_bytes) {
      FileStream pieces(file, 0, saved.size(), piece_bytes);
      EXPECT_EQ(SavedText(pieces, "a.txt").read(100), "a😀é") << piece_bytes;
    }
  }
}

TEST(SavedText, GuessesNothingAndSkipsDamageOnlyIfAsked) {
  const auto read = [](std::string_view saved) {
    MemoryStream bytes(saved);
    return SavedText(bytes, "a.txt", SavedText::Damage::skipped).read(100);
  };
  EXPECT_EQ(read("a\0b\0c\0"sv), "a\0b\0c\0"sv);
  EXPECT_EQ(read("\xff\xfex\0\x3d\xd8y\0z"sv), "xy");
  EXPECT_TRUE(
      is_refused({"a.txt", "byte 5"}, [] { decode_text(std::string("\xff\xfex\0\x3d\xd8y\0"sv), "a.txt"); }));
}

TEST(Json, ParsesTextInMemoryThatHasAMark) { EXPECT_EQ(parse("\xef\xbb\xbf[1]").dump(), "[1]"); }

TEST(Utf8, IsMadeFromUtf16OnlyIfThatIsWhole) {
  EXPECT_EQ(decode_text(std::string("\xff\xfe\x3d\xd8\x00\xde\xe9\x00"sv), "a.txt"), "😀é");
  for (const std::string_view text :
       {"\xff\xfex"sv, "\xff\xfe\x3d\xd8"sv, "\xff\xfe\x00\xde"sv, "caf\xe9"sv}) {
    EXPECT_TRUE(is_refused({"a.txt", "UTF-8"}, [&] { decode_text(std::string(text), "a.txt"); }));
  }
}

TEST(Strings, AreTrimmedSplitAndParsedStrictly) {
  EXPECT_EQ(trim(" \t a b\r\n"), "a b");
  EXPECT_EQ(trim("  "), "");
  EXPECT_EQ(split(",a,", ','), (std::vector<std::string_view>{"", "a", ""}));
  EXPECT_EQ(parse_unsigned("18446744073709551615"), UINT64_MAX);
  for (const char* text : {"", "-1", "+1", "1 ", "0x1", "18446744073709551616"})
    EXPECT_FALSE(parse_unsigned(text)) << text;
}

TEST(Strings, OfStrangersCannotDriveATerminal) {
  EXPECT_EQ(printable("é\x1b[2J\xc2\x9b\xff"), "é\\x1b[2J\\xc2\\x9b\\xff");
  EXPECT_EQ(printable(std::string(5000, 'x')), std::string(200, 'x') + "...");
}

}  // namespace
}  // namespace snug
