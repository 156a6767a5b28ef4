#include "text/unicode/regex_dialect.h"

#include <algorithm>
#include <array>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/string_util.h"
#include "text/loading/settings.h"

namespace snug {
namespace {

constexpr size_t kMostTranslatedBytes = 64 * kKiB;

struct Additions {
  std::string_view category;
  std::string_view ranges;
};

// Oniguruma knows Unicode 16, and the PCRE2 of our oldest systems Unicode 14. These came between.
constexpr std::array<Additions, 13> kSinceUnicode14 = {{
    {"Lu", "1c89 a7cb-a7cc a7da a7dc 10d50-10d65"},
    {"Ll", "1c8a a7cd a7db 10d70-10d85 1df25-1df2a"},
    {"Lm", "10d4e 10d6f 16d40-16d42 16d6b-16d6c 1e030-1e06d 1e4eb"},
    {"Lo",
     "105c0-105f3 10d4a-10d4d 10d4f 10ec2-10ec4 1123f-11240 11380-11389 1138b 1138e 11390-113b5 113b7 113d1 "
     "113d3 11bc0-11be0 11f02 11f04-11f10 11f12-11f33 1342f 13441-13446 13460-143fa 16100-1611d 16d43-16d6a "
     "18cff 1b132 1b155 1e4d0-1e4ea 1e5d0-1e5ed 1e5f0 2b739 2ebf0-2ee5d 31350-323af"},
    {"Mn",
     "897 ece 10d69-10d6d 10efc-10eff 11241 113bb-113c0 113ce 113d0 113d2 113e1-113e2 11f00-11f01 "
     "11f36-11f3a 11f40 11f42 11f5a 13440 13447-13455 1611e-16129 1612d-1612f 1e08f 1e4ec-1e4ef 1e5ee-1e5ef"},
    {"Mc",
     "cf3 113b8-113ba 113c2 113c5 113c7-113ca 113cc-113cd 113cf 11f03 11f34-11f35 11f3e-11f3f 11f41 "
     "1612a-1612c"},
    {"Nd",
     "10d40-10d49 116d0-116e3 11bf0-11bf9 11f50-11f59 16130-16139 16d70-16d79 1ccf0-1ccf9 1e4f0-1e4f9 "
     "1e5f1-1e5fa"},
    {"No", "1d2c0-1d2d3"},
    {"Pd", "10d6e"},
    {"Po", "1b4e-1b4f 1b7f 113d4-113d5 113d7-113d8 11b00-11b09 11be1 11f43-11f4f 16d6d-16d6f 1e5ff"},
    {"Sm", "10d8e-10d8f"},
    {"So",
     "2427-2429 2ffc-2fff 31e4-31e5 31ef 1cc00-1ccef 1cd00-1ceb3 1f6dc 1f774-1f776 1f77b-1f77f 1f7d9 "
     "1f8b2-1f8bb 1f8c0-1f8c1 1fa75-1fa77 1fa87-1fa89 1fa8f 1faad-1faaf 1fabb-1fabf 1fac6 1face-1facf "
     "1fada-1fadc 1fadf 1fae8-1fae9 1faf7-1faf8 1fbcb-1fbef"},
    {"Cf", "13439-1343f"},
}};

// A general category, as the inside of a character class.
std::string category_members(std::string_view name) {
  std::string members;
  for (const Additions& additions : kSinceUnicode14) {
    if (!additions.category.starts_with(name)) continue;
    members += "\\x{";
    for (const char symbol : additions.ranges) {
      members += symbol == ' ' ? "}\\x{" : symbol == '-' ? "}-\\x{" : std::string_view(&symbol, 1);
    }
    members += '}';
  }
  return fmt::format("{}\\p{{{}}}", members, name);
}

class Translator {
 public:
  Translator(std::string_view pattern, std::string_view place) : rest_(pattern), place_(place) {}

  std::string run() {
    while (!rest_.empty()) {
      if (skip("\\")) {
        translate_escape();
      } else if (class_depth_ > 0 || rest_.starts_with('[')) {
        translate_class_symbol();
      } else if (skip("(?")) {
        translate_group_start();
      } else if (rest_.starts_with("(*")) {
        refuse_construct(take(2));
      } else if (rest_.starts_with('{')) {
        translate_interval();
      } else {
        output_ += take(1);
      }
      if (output_.size() > kMostTranslatedBytes) refuse_unsupported(place_, "so long a regular expression");
    }
    return output_;
  }

 private:
  [[noreturn]] void refuse_construct(std::string_view construct) const {
    refuse_unsupported(place_, fmt::format("'{}' in a regular expression", printable(construct)));
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  void add_set(std::string_view members, bool is_negated, std::string_view spelling) {
    if (class_depth_ == 0) {
      output_ += fmt::format("[{}{}]", is_negated ? "^" : "", members);
    } else if (is_negated) {
      refuse_construct(fmt::format("[{}]", spelling));
    } else {
      output_ += members;
      if (skip("-")) output_ += "\\-";
    }
  }

  void translate_escape() {
    const std::string_view name = take(1);
    const std::string spelling = fmt::format("\\{}", name);
    const std::string lower = to_lower(name);
    const bool is_upper = name != lower;
    if (name == "S" && class_depth_ > 0) {
      output_ += R"(\x{180e}\S)";
    } else if (lower == "s") {
      add_set(R"(\t-\r\x{85}\p{Z})", is_upper, spelling);  // PCRE2's own \s takes U+180E too.
    } else if (lower == "d") {
      add_set(category_members("Nd"), is_upper, spelling);
    } else if (lower == "w") {
      add_set(word_members(), is_upper, spelling);
    } else if (lower == "p") {
      translate_property(is_upper);
    } else if (name == "u") {
      output_ += fmt::format("\\x{{{}}}", take(4));
    } else if (name == "x" && skip("{")) {
      output_ += "\\x{";
    } else if (name == "v") {
      output_ += "\\x0b";
    } else if (means_the_same(name)) {
      output_ += spelling;
    } else {
      refuse_construct(spelling);
    }
  }

  // An escaped symbol, or an escaped letter on which both dialects agree. Above 7f, \xHH does not: it is a
  // byte to Oniguruma and a character to PCRE2.
  [[nodiscard]] bool means_the_same(std::string_view name) const {
    if (name == "x") return !rest_.empty() && rest_[0] <= '7';
    return name.find_first_of("0123456789bcgijklmoqyhBCEFGHIJKLMNOQRTUVXY") == std::string_view::npos;
  }

  [[nodiscard]] std::string word_members() const {
    // Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
    return fmt::format("{}Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉{}{}{}\\p{{Nl}}\\p{{Pc}}", class_depth_ == 0 ? "²³¹¼½¾" : "",
                       category_members("L"), category_members("M"), category_members("Nd"));
  }

  // General categories only: what a script's name matches has changed between versions of PCRE2.
  void translate_property(bool is_negated) {
    const std::string_view braced = take(rest_.find('}') + 1);
    const std::string spelling = fmt::format("\\{}{}", is_negated ? 'P' : 'p', braced);
    if (!braced.starts_with('{') || braced.size() < 3 || braced.size() > 4) refuse_construct(spelling);
    add_set(category_members(braced.substr(1, braced.size() - 2)), is_negated, spelling);
  }

  // PCRE2 has no classes within classes, but a plain union can be flattened.
  void translate_class_symbol() {
    if (rest_.starts_with("&&") || rest_.starts_with("[]") || rest_.starts_with("[^]") ||
        (class_depth_ > 0 && (rest_.starts_with("[^") || rest_.starts_with("[:")))) {
      refuse_construct(take(2));
    }
    if (skip("[")) {
      if (++class_depth_ == 1) output_ += skip("^") ? "[^" : "[";
      if (skip("-")) output_ += "\\-";
    } else if (skip("]")) {
      if (--class_depth_ == 0) output_ += ']';
      if (class_depth_ > 0 && skip("-")) output_ += "\\-";
    } else if (rest_.starts_with("-]") || rest_.starts_with("-[") ||
               rest_.substr(0, 1).find_first_of(".:=") == 0) {
      output_ += fmt::format("\\{}", take(1));  // Else PCRE2 may see a range or a POSIX class.
    } else {
      output_ += take(1);
    }
  }

  // Other options differ: (?m) lets a dot match a newline, and a bare (?i) takes in later alternatives.
  void translate_group_start() {
    for (const std::string_view kind : {":", "i:", "=", "!", "<=", "<!", ">"}) {
      if (!skip(kind)) continue;
      output_ += fmt::format("(?{}", kind);
      return;
    }
    refuse_construct(fmt::format("(?{}", take(2)));
  }

  void translate_interval() {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}' || end == 1 || rest_.starts_with("{,}")) {
      output_ += fmt::format("\\{}", take(1));
      return;
    }
    const std::string_view interval = take(end + 1);
    // To Oniguruma these repeat the repeat; to PCRE2 they make it possessive or lazy.
    if (rest_.starts_with('+') || (rest_.starts_with('?') && interval.find(',') == std::string_view::npos)) {
      refuse_construct(fmt::format("{}{}", interval, take(1)));
    }
    output_ += fmt::format("{{{}{}", interval[1] == ',' ? "0" : "", interval.substr(1));
  }

  std::string_view rest_;
  std::string_view place_;
  std::string output_;
  size_t class_depth_ = 0;
};

}  // namespace

std::string translate_regex(std::string_view pattern, std::string_view place) {
  return Translator(pattern, place).run();
}

}  // namespace snug
