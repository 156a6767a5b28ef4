// Requests to a real server in this process, on a socket file. SNUG_FUZZ_MODEL names its model.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/string_util.h"
#include "fuzz/targets.h"
#include "server/server.h"

namespace snug::fuzz {
namespace {

std::string socket_path() { return scratch_folder() + ".socket"; }

// Empty if nothing listens. A request that is cut short is ended by shutting our side.
std::string response_to(std::string_view request, bool is_whole) {
  const Descriptor connection(socket(AF_UNIX, SOCK_STREAM, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  socket_path().copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (connect(connection.number(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) return "";
  send(connection.number(), request.data(), request.size(), MSG_NOSIGNAL);
  if (!is_whole) shutdown(connection.number(), SHUT_WR);
  return read_to_end(connection.number(), kGiB, "the response");
}

bool start_server() {
  std::thread([] {
    server::Settings settings{.endpoint = {.socket_path = socket_path()}};
    settings.model = {.model = environment_variable("SNUG_FUZZ_MODEL").value_or(""),
                      .threads = 1,
                      .context_tokens = 96,
                      .concurrency = 4,
                      .device = DeviceChoice::cpu};
    Reporter silent;
    server::serve(settings, silent);
  }).detach();
  while (!response_to("GET /health HTTP/1.0\r\n\r\n", true).starts_with("HTTP/1.1 200")) usleep(10'000);
  return true;
}

}  // namespace

// A route on a line of its own and then a body; or else raw HTTP.
void fuzz_request(std::string_view input) {
  [[maybe_unused]] static const bool has_started = start_server();
  const std::string_view route = input.substr(0, input.find_first_not_of("/_1abcdefghijklmnopqrstuvwxyz"));
  if (!route.starts_with('/')) {
    response_to(input, false);
    return;
  }
  input.remove_prefix(route.size());
  const std::string response =
      response_to(fmt::format("POST {} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", route,
                              input.size(), input),
                  true);
  SNUG_CHECK(response.starts_with("HTTP/1.1 200") || response.starts_with("HTTP/1.1 4"));
}

}  // namespace snug::fuzz
