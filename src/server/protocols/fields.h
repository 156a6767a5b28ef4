#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/token.h"
#include "server/http/exchange.h"

namespace snug::server {

[[noreturn]] void reject_field(std::string_view name, std::string_view complaint);

// A JSON object with at most so many values in all. Throws Rejection.
Json parse_body(std::string_view body, size_t most_values);

// JSON that came as a string in the field `name`. Its values are taken from `values_left`. Throws Rejection.
Json parse_inner(std::string_view text, std::string_view name, size_t& values_left);

struct Interval {
  double least;
  double most = std::numeric_limits<double>::max();
  bool leaves_out_least = false;
  bool leaves_out_most = false;
};
inline constexpr Interval kPositive = {.least = 0, .leaves_out_least = true};
inline constexpr Interval kPenalty = {-2, 2};

// The members of a request's object, which it borrows. One that is null counts as absent, as does the whole.
// Each reader rejects a wrong one by name.
class Fields {
 public:
  Fields(const Json& object, std::string_view name);

  const Json& operator[](std::string_view name) const { return object_[name]; }
  [[nodiscard]] bool has(std::string_view name) const { return !object_[name].is_null(); }
  // Even as null.
  [[nodiscard]] bool mentions(std::string_view name) const { return object_.find(name) != nullptr; }
  [[nodiscard]] bool has_any(std::initializer_list<std::string_view> names) const;
  // How many more JSON values would make so many.
  [[nodiscard]] size_t values_left_of(size_t most) const;

  [[nodiscard]] std::optional<bool> flag(std::string_view name) const;
  [[nodiscard]] std::optional<double> number(std::string_view name, Interval allowed) const;
  [[nodiscard]] std::optional<uint32_t> count(std::string_view name, uint32_t least,
                                              uint32_t most = UINT32_MAX) const;
  [[nodiscard]] std::optional<uint64_t> seed() const;
  // One string, or a list.
  [[nodiscard]] std::vector<std::string> stops(std::string_view name, size_t most) const;

  // Rejects whatever any of the protocols has that would change the answer, and that we do not do.
  void reject_unsupported(std::initializer_list<std::string_view> supported_here = {}) const;
  // The same for these, which one protocol supports and another may not. Only `neutral` passes.
  void reject_unless(std::string_view name, const Json& neutral) const;

 private:
  const Json& object_;
};

std::vector<TokenId> token_ids_of(const Json& list, std::string_view name);

}  // namespace snug::server
