#include "server/http/origin_guard.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/string_util.h"

namespace snug::server {
namespace {

// The entry that allows it, or null.
const std::string* find_allowed(const std::vector<std::string>& allowed, std::string_view name) {
  const auto found =
      std::ranges::find_if(allowed, [&](const std::string& one) { return one == "*" || one == name; });
  return found == allowed.end() ? nullptr : &*found;
}

// Without a port, brackets or a final dot.
std::string name_in(std::string_view host) {
  if (host.starts_with('[')) return to_lower(host.substr(1, host.find(']') - 1));
  host = host.substr(0, host.find(':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  return to_lower(host);
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

}  // namespace

bool OriginGuard::allows_host(std::string_view host) const {
  // On a network the server has names that it cannot know.
  if (!is_on_loopback_ && endpoint_.allowed_hosts.empty()) return true;
  const std::string name = name_in(host);
  // Nobody else can decide where these lead.
  return name.empty() || is_address(name) || name == "localhost" || name.ends_with(".localhost") ||
         name == to_lower(endpoint_.host) || find_allowed(endpoint_.allowed_hosts, name) != nullptr;
}

void OriginGuard::admit(Exchange& exchange) const {
  const HttpRequest& request = exchange.request;
  if (!allows_host(request.host)) {
    throw Rejection{
        Rejection::Kind::forbidden,
        fmt::format("this server does not answer to the name '{}'. To let it, start it with --allowed-hosts.",
                    printable(name_in(request.host)))};
  }
  if (!request.origin) return;
  const std::string origin = to_lower(*request.origin);
  if (const std::string* const allowed = find_allowed(endpoint_.allowed_origins, origin)) {
    exchange.cors_headers = fmt::format(
        "Access-Control-Allow-Origin: {}\r\nAccess-Control-Expose-Headers: *\r\nVary: Origin\r\n", *allowed);
    return;
  }
  // Behind a proxy that changes the Host, only the browser knows that a page is the server's own.
  const std::string host = to_lower(request.host);
  if (request.is_same_origin || origin == "http://" + host || origin == "https://" + host) return;
  throw Rejection{
      Rejection::Kind::forbidden,
      fmt::format("pages from '{}' may not use this server. To let them, start it with --cors-allow-origin.",
                  printable(origin))};
}

void OriginGuard::answer_preflight(Exchange& exchange) {
  // The wildcard does not cover Authorization.
  exchange.begin(
      200, "text/plain",
      "Access-Control-Allow-Methods: GET, POST, DELETE\r\nAccess-Control-Allow-Headers: Authorization, *\r\n"
      "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n");
}

}  // namespace snug::server
