#include "server/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "base/error.h"
#include "base/string_util.h"
#include "server/limits.h"

namespace snug::server {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

// The kernel would otherwise let each grow to megabytes, which a container's limit charges us for.
void limit_buffers(int socket) {
  for (const int name : {SO_RCVBUF, SO_SNDBUF}) set_option(socket, SOL_SOCKET, name, kPieceBytes);
}

bool is_loopback(const sockaddr* address) {
  if (address->sa_family == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  const in6_addr& wide = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&wide) || (IN6_IS_ADDR_V4MAPPED(&wide) && wide.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace

Listener::Listener(const Endpoint& endpoint) {
  if (endpoint.socket_path) {
    bind_to_file(*endpoint.socket_path);
  } else {
    bind_to_port(endpoint);
  }
  limit_buffers(socket());
  if (listen(socket(), SOMAXCONN) != 0) fail("{}: listening failed: {}.", address_, describe_errno(errno));
}

Listener::~Listener() {
  if (has_file_) unlink(address_.c_str());
}

void Listener::bind_to_port(const Endpoint& endpoint) {
  const addrinfo wanted{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status =
          getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found)) {
    refuse("--host: '{}' is not an address: {}. Give 127.0.0.1, or 0.0.0.0 for every network.",
           printable(endpoint.host), gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  socket_ = Descriptor(::socket(found->ai_family, SOCK_STREAM | kSocketFlags, 0));
  set_option(socket(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket(), found->ai_addr, found->ai_addrlen) != 0) {
    fail("{} port {} cannot be used: {}. Pass another --port or --host.", printable(endpoint.host),
         endpoint.port, describe_errno(errno));
  }
  is_on_loopback_ = is_loopback(found->ai_addr);
  sockaddr_in6 bound{};  // The port lies at the same place for both versions.
  socklen_t size = sizeof(bound);
  getsockname(socket(), reinterpret_cast<sockaddr*>(&bound), &size);
  const bool needs_brackets = endpoint.host.find(':') != std::string::npos;
  address_ = fmt::format("http://{}:{}", needs_brackets ? "[" + endpoint.host + "]" : endpoint.host,
                         ntohs(bound.sin6_port));
}

void Listener::bind_to_file(const std::string& path) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(name.sun_path))
    refuse("--socket: the path must have from 1 to {} bytes. Give another.", sizeof(name.sun_path) - 1);
  path.copy(name.sun_path, path.size());
  const auto* const address = reinterpret_cast<const sockaddr*>(&name);
  // A server that was killed leaves its file behind.
  struct stat status{};
  const Descriptor caller(::socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
      connect(caller.number(), address, sizeof(name)) != 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
  socket_ = Descriptor(::socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (bind(socket(), address, sizeof(name)) != 0)
    fail("{}: a socket cannot be made there: {}. Pass another --socket.", printable(path),
         describe_errno(errno));
  address_ = path;
  has_file_ = true;
}

Descriptor Listener::accept() const {
  Descriptor client(accept4(socket(), nullptr, nullptr, kSocketFlags));
  if (!client) return client;
  limit_buffers(client.number());
  if (!has_file_) set_option(client.number(), IPPROTO_TCP, TCP_NODELAY, 1);
  return client;
}

}  // namespace snug::server
