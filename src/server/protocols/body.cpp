#include "server/protocols/body.h"

#include "base/error.h"
#include "base/string_util.h"

namespace snug::server {

Rejection too_many_values(size_t most_values) {
  return {Rejection::Kind::too_large, fmt::format("the body holds more than {} JSON values.", most_values)};
}

Json parse_body(std::string_view body, size_t most_values) {
  size_t count = 0;
  Json value;
  try {
    value = Json::parse(body, "the body", [&](const std::vector<std::string>& /*path*/, Json& /*value*/) {
      if (++count <= most_values) return false;
      throw too_many_values(most_values);
    });
  } catch (const Error& error) {
    const std::string_view message = error.what();  // Its last sentence is advice about files.
    throw Rejection{Rejection::Kind::malformed, std::string(message.substr(0, message.rfind(". ") + 1))};
  }
  if (!value.is_object()) throw Rejection{Rejection::Kind::invalid, "the body must be a JSON object."};
  return value;
}

Json parse_inner(std::string_view text, std::string_view name, size_t& values_left) {
  try {
    return Json::parse(text, "it", [&](const std::vector<std::string>& /*path*/, Json& /*value*/) {
      if (values_left == 0)
        reject_field(name, "holds too many JSON values, counting those inside its strings");
      --values_left;
      return false;
    });
  } catch (const Error&) {
    reject_field(name, fmt::format("holds '{}' where there must be valid JSON", printable(text)));
  }
}

}  // namespace snug::server
