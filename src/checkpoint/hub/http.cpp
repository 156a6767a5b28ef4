#include "checkpoint/hub/http.h"

#include <curl/curl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/hub/late_library.h"
#include "checkpoint/hub/names.h"

namespace snug::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kMostConnectSeconds = 20;
constexpr long kReceiveBufferBytes = 256 * kKiB;
constexpr size_t kMostHeaderBytes = 256 * kKiB;
// A short unwanted body, such as a redirect's, is read to its end so that the connection can be reused.
constexpr size_t kMostSkippedBytes = 64 * kKiB;

struct Curl {
  LateLibrary library{"libcurl.so.4", "libcurl4"};
  SNUG_LATE_FUNCTION(library, curl_easy_init);
  SNUG_LATE_FUNCTION(library, curl_easy_reset);
  SNUG_LATE_FUNCTION(library, curl_easy_setopt);
  SNUG_LATE_FUNCTION(library, curl_easy_perform);
  SNUG_LATE_FUNCTION(library, curl_easy_getinfo);
  SNUG_LATE_FUNCTION(library, curl_easy_strerror);
  SNUG_LATE_FUNCTION(library, curl_easy_cleanup);
  SNUG_LATE_FUNCTION(library, curl_slist_append);
  SNUG_LATE_FUNCTION(library, curl_slist_free_all);
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

// The parentheses here and below keep curl.h's macros of the same names away.
template <typename Value>
void set(CURL* handle, CURLoption option, Value value) {
  (curl().curl_easy_setopt)(handle, option, value);
}

long to_milliseconds(double seconds) { return std::max(1L, static_cast<long>(seconds * 1000)); }

// What libcurl's callbacks share during one request.
struct Transfer {
  const Request& request;
  Response response;
  size_t header_bytes = 0;
  size_t skipped_bytes = 0;
  Clock::time_point last_heard = Clock::now();
  bool has_enough = false;
  std::exception_ptr sink_error;  // An exception must not cross libcurl's frames.
};

size_t receive_header(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.header_bytes += bytes;
  if (transfer.header_bytes > kMostHeaderBytes) return 0;
  const std::string_view line(data, bytes);
  if (line.starts_with("HTTP/")) {  // There may be several: a proxy's, or "100 Continue".
    transfer.response.headers.clear();
    const std::string_view code = line.substr(line.find(' ') + 1, 3);
    transfer.response.status = static_cast<long>(parse_unsigned(code).value_or(0));
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer.response.headers.emplace_back(to_lower(line.substr(0, colon)), trim(line.substr(colon + 1)));
  }
  return bytes;
}

size_t receive_body(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    if (transfer.response.succeeded()) {
      transfer.has_enough = !transfer.request.sink(transfer.response, {data, bytes});
    } else {
      transfer.skipped_bytes += bytes;
      transfer.has_enough = transfer.skipped_bytes > kMostSkippedBytes;
    }
  } catch (...) {
    transfer.sink_error = std::current_exception();
    return 0;
  }
  transfer.last_heard = Clock::now();
  return transfer.has_enough ? 0 : bytes;
}

// libcurl calls this about once a second even when nothing arrives.
int is_stalled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const Transfer& transfer = *static_cast<Transfer*>(context);
  const std::chrono::duration<double> silence = Clock::now() - transfer.last_heard;
  return silence.count() > transfer.request.timeout_seconds ? 1 : 0;
}

// Recent kernels let a socket's buffer grow to 32 MiB, which a memory limit counts. Older ones stop at
// 6 MiB by themselves, and would cut this request down to a size that ruins the speed.
int limit_socket_buffer(void* /*context*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  constexpr int kAskedBytes = 3 * kMiB;  // The kernel doubles it.
  const std::string allowed_bytes = try_read_file("/proc/sys/net/core/rmem_max").value_or("");
  if (parse_unsigned(trim(allowed_bytes)).value_or(0) >= kAskedBytes) {
    setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &kAskedBytes, sizeof kAskedBytes);
  }
  return CURL_SOCKOPT_OK;
}

void configure(CURL* handle, const Settings& settings, Transfer& transfer) {
  const Request& request = transfer.request;
  set(handle, CURLOPT_URL, request.url.c_str());
  set(handle, CURLOPT_NOBODY, request.sink ? 0L : 1L);
  set(handle, CURLOPT_USERAGENT, "snug");
  // With one stream at a time, HTTP/2 would only add copies and buffers.
  set(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(handle, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
  set(handle, CURLOPT_SOCKOPTFUNCTION, limit_socket_buffer);
  if (!settings.ca_file.empty()) set(handle, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) set(handle, CURLOPT_CAPATH, settings.ca_folder.c_str());
  set(handle, CURLOPT_CONNECTTIMEOUT_MS,
      to_milliseconds(std::min(request.timeout_seconds, kMostConnectSeconds)));
  if (!request.is_download) set(handle, CURLOPT_TIMEOUT_MS, to_milliseconds(request.timeout_seconds));
  set(handle, CURLOPT_HEADERFUNCTION, receive_header);
  set(handle, CURLOPT_HEADERDATA, &transfer);
  set(handle, CURLOPT_WRITEFUNCTION, receive_body);
  set(handle, CURLOPT_WRITEDATA, &transfer);
  set(handle, CURLOPT_XFERINFOFUNCTION, is_stalled);
  set(handle, CURLOPT_XFERINFODATA, &transfer);
  set(handle, CURLOPT_NOPROGRESS, 0L);
}

[[noreturn]] void throw_trouble(CURLcode code, const char* detail, const Transfer& transfer) {
  const std::string origin = printable(transfer.response.origin);
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    throw Setback{fmt::format("{} sent nothing for {:g} s", origin, transfer.request.timeout_seconds)};
  }
  const std::string cause = printable(*detail != '\0' ? detail : curl().curl_easy_strerror(code));
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail(
        "{}: its certificate could not be verified ({}). Install the package ca-certificates or, behind a "
        "proxy, set SSL_CERT_FILE to a file with the proxy's certificate.",
        origin, cause);
  }
  throw Setback{fmt::format("{}: {}", origin, cause)};
}

}  // namespace

std::string_view Response::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return {};
}

std::string Response::status_text() const {
  std::string_view message = header("x-error-message");
  if (message.ends_with('.')) message.remove_suffix(1);
  return fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", printable(message));
}

Response Http::send(const Request& request) {
  if (handle_ == nullptr) handle_ = curl().curl_easy_init();
  if (handle_ == nullptr) fail("libcurl could not start. Check its installation, then try again.");

  Transfer transfer{request};
  transfer.response.origin = origin_of(request.url);
  configure(handle_, settings_, transfer);
  curl_slist* headers = nullptr;
  for (const std::string& line : request.headers) headers = curl().curl_slist_append(headers, line.c_str());
  set(handle_, CURLOPT_HTTPHEADER, headers);
  std::array<char, CURL_ERROR_SIZE> detail{};
  set(handle_, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode code = curl().curl_easy_perform(handle_);
  const char* redirect_url = nullptr;
  (curl().curl_easy_getinfo)(handle_, CURLINFO_REDIRECT_URL, &redirect_url);
  if (redirect_url != nullptr) transfer.response.redirect_url = redirect_url;
  curl().curl_easy_reset(handle_);  // It must not keep pointers to this frame.
  curl().curl_slist_free_all(headers);

  if (transfer.sink_error) std::rethrow_exception(transfer.sink_error);
  if (code != CURLE_OK && !transfer.has_enough) throw_trouble(code, detail.data(), transfer);
  return std::move(transfer.response);
}

void Http::close() {
  if (handle_ == nullptr) return;
  curl().curl_easy_cleanup(std::exchange(handle_, nullptr));
  shrink_late_libraries();
}

}  // namespace snug::hub
