#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/token.h"

namespace snug {

inline constexpr size_t kMostStops = 32;
inline constexpr size_t kMostStopBytes = 256;

// Whoever catches it knows whether a request or a file is at fault.
struct BadField {
  std::string name;
  std::string complaint;  // The rest of a sentence that begins with the name.
};

[[noreturn]] void reject_field(std::string_view name, std::string_view complaint);

struct Interval {
  double least;
  double most = std::numeric_limits<double>::max();
  bool leaves_out_least = false;
  bool leaves_out_most = false;
};
inline constexpr Interval kPositive = {.least = 0, .leaves_out_least = true};
inline constexpr Interval kPenalty = {-2, 2};

// The members of a request's object or of a model's settings, which it borrows. One that is null counts as
// absent, as does the whole. Each reader rejects a wrong one by name.
class Fields {
 public:
  Fields(const Json& object, std::string_view name);

  [[nodiscard]] const Json& values() const { return object_; }
  const Json& operator[](std::string_view name) const { return object_[name]; }
  [[nodiscard]] bool has(std::string_view name) const { return !object_[name].is_null(); }
  // Even as null.
  [[nodiscard]] bool mentions(std::string_view name) const { return object_.find(name) != nullptr; }
  // The first of a field's spellings that is present, or else the first.
  [[nodiscard]] std::string_view spelling(std::initializer_list<std::string_view> names) const;
  [[nodiscard]] bool has_any(std::initializer_list<std::string_view> names) const;
  // How many more JSON values would make so many.
  [[nodiscard]] size_t values_left_of(size_t most) const;

  [[nodiscard]] std::optional<bool> flag(std::string_view name) const;
  [[nodiscard]] std::optional<double> number(std::string_view name, Interval allowed) const;
  [[nodiscard]] std::optional<uint32_t> count(std::string_view name, uint32_t least,
                                              uint32_t most = UINT32_MAX) const;
  // The same, where -1 is taken to mean `unlimited`.
  [[nodiscard]] std::optional<uint32_t> count_or(std::string_view name, uint32_t least,
                                                 uint32_t unlimited) const;
  [[nodiscard]] std::optional<uint64_t> seed() const;
  // One id, or a list.
  [[nodiscard]] std::vector<TokenId> token_ids(std::string_view name, size_t most = SIZE_MAX) const;
  // One string, or a list.
  [[nodiscard]] std::vector<std::string> stops(std::string_view name, size_t most) const;

  // For what snug does not do. Only an empty value passes, or one of the `neutral` ones.
  void reject_unless(std::string_view name, const Json::Array& neutral) const;

 private:
  const Json& object_;
};

std::vector<TokenId> token_ids_of(const Json& list, std::string_view name);

}  // namespace snug
