#include "text/unicode/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "text/unicode/regex_dialect.h"
#include "text/unicode/unicode.h"

namespace snug {
namespace {

// Machine code can be a hundred times the size of the pattern; larger ones are interpreted.
constexpr size_t kMostJitPatternBytes = 16 * kKiB;
constexpr size_t kJitStackBytes = RegexMatcher::kMostBytes / 4;
constexpr uint32_t kInterpreterHeapKiB = RegexMatcher::kMostBytes / 4 / kKiB;
// Real patterns take a few steps a byte; this stops those that backtrack without end.
constexpr uint64_t kMostStepsAtLeast = 1'000'000;
constexpr uint64_t kMostStepsPerByte = 32;

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string describe_pcre2_error(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

size_t size_of(const pcre2_code* code, uint32_t what) {
  size_t bytes = 0;
  pcre2_pattern_info(code, what, &bytes);
  return bytes;
}

}  // namespace

struct Regex::Compiled {
  Owned<pcre2_code> code;
  std::string place;
};

Regex::Regex(std::string_view pattern, uint32_t options, std::string_view place) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* const code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                         options | PCRE2_UTF, &error, &error_offset, context.get());
  if (code == nullptr) {
    refuse_unsupported(place, fmt::format("this regular expression ({})", describe_pcre2_error(error)));
  }
  compiled_ = std::make_shared<Compiled>(Compiled{own(code, pcre2_code_free), std::string(place)});
  // Where the system forbids making code this fails, and the interpreter gives the same matches.
  if (size_of(code, PCRE2_INFO_SIZE) <= kMostJitPatternBytes) pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text, std::string_view place) { return {text, PCRE2_LITERAL, place}; }

Regex Regex::oniguruma(std::string_view pattern, std::string_view place) {
  return {translate_regex(pattern, place), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, place};
}

Regex Regex::from(const Settings& pattern) {
  return pattern.has("Regex") ? oniguruma(pattern.text("Regex"), pattern.place())
                              : literal(pattern.word("String"), pattern.place());
}

uint64_t Regex::memory_bytes() const {
  const pcre2_code* const code = compiled_->code.get();
  return size_of(code, PCRE2_INFO_SIZE) + size_of(code, PCRE2_INFO_JITSIZE);
}

struct RegexMatcher::State {
  Owned<pcre2_match_data> match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack{nullptr, pcre2_jit_stack_free};
};

RegexMatcher::RegexMatcher() : state_(std::make_unique<State>()) {
  pcre2_set_heap_limit(state_->context.get(), kInterpreterHeapKiB);
  state_->stack.reset(pcre2_jit_stack_create(kJitStackBytes, kJitStackBytes, nullptr));
  pcre2_jit_stack_assign(state_->context.get(), nullptr, state_->stack.get());
}

RegexMatcher::~RegexMatcher() = default;

std::optional<std::string_view> RegexMatcher::find(const Regex& regex, std::string_view text, size_t start,
                                                   bool allow_empty_at_start) {
  const uint64_t most_steps = kMostStepsAtLeast + kMostStepsPerByte * (text.size() - start);
  pcre2_set_match_limit(state_->context.get(), static_cast<uint32_t>(std::min<uint64_t>(
                                                   most_steps, std::numeric_limits<int32_t>::max())));
  const int result =
      pcre2_match(regex.compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                  PCRE2_NO_UTF_CHECK, state_->match.get(), state_->context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    refuse("{}: the regular expression is too costly on this text ({}). Use a shorter text.",
           regex.compiled_->place, describe_pcre2_error(result));
  }
  const PCRE2_SIZE* const range = pcre2_get_ovector_pointer(state_->match.get());
  if (range[1] == start && !allow_empty_at_start) {
    return find(regex, text, start + character_bytes(text[start]), true);
  }
  return text.substr(range[0], range[1] - range[0]);
}

}  // namespace snug
