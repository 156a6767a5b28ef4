#pragma once

#include <string_view>

#include "api/requests/fields.h"
#include "server/http/exchange.h"

namespace snug::server {

Rejection too_many_values(size_t most_values);

// A JSON object with at most so many values in all. Throws Rejection.
Json parse_body(std::string_view body, size_t most_values);

// JSON that came as a string in the field `name`. Its values are taken from `values_left`. Throws BadField.
Json parse_inner(std::string_view text, std::string_view name, size_t& values_left);

}  // namespace snug::server
