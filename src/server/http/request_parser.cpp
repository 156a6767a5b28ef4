#include "server/http/request_parser.h"

#include <fmt/core.h>

#include <boost/beast/http/basic_parser.hpp>

#include "base/string_util.h"
#include "server/limits.h"

namespace snug::server {

namespace http = boost::beast::http;

// Keeps only the fields that we use, so that a header of thousands costs nothing.
class RequestParser::Beast final : public http::basic_parser<true> {
 public:
  explicit Beast(HttpRequest& request) : request_(request) {
    header_limit(kMostHeaderBytes);
    body_limit(UINT64_MAX);  // The connection has its own.
  }

 private:
  using Text = boost::beast::string_view;
  using Status = boost::beast::error_code;

  static std::string copy_of(Text text) { return {text.begin(), text.end()}; }

  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version,
                       Status& /*status*/) override {
    request_.method = copy_of(method);
    request_.path = copy_of(target.substr(0, target.find('?')));
    request_.takes_chunks = version >= 11;
  }

  void on_field_impl(http::field field, Text name, Text value, Status& /*status*/) override {
    if (is_header_done()) return;  // A trailer.
    if (field == http::field::authorization) request_.authorization = copy_of(value);
    if (field == http::field::host) request_.host = copy_of(value);
    if (field == http::field::origin) request_.origin = copy_of(value);
    if (boost::beast::iequals(name, "Sec-Fetch-Site")) request_.is_same_origin = value == "same-origin";
    if (boost::beast::iequals(name, "X-Api-Key")) request_.api_key = copy_of(value);
    if (boost::beast::iequals(name, "Anthropic-Version")) request_.is_anthropic = true;
    if (boost::beast::iequals(name, "X-Amzn-SageMaker-Adapter-Identifier")) request_.adapter = copy_of(value);
    if (field == http::field::accept) request_.wants_html = value.find("text/html") != Text::npos;
    if (field == http::field::expect) request_.expects_continue = to_lower(copy_of(value)) == "100-continue";
  }

  size_t on_body_impl(Text body, Status& /*status*/) override {
    request_.body.append(body.begin(), body.end());
    return body.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text body, Status& status) override {
    return on_body_impl(body, status);
  }

  void on_response_impl(int /*code*/, Text /*reason*/, int /*version*/, Status& /*status*/) override {}
  void on_header_impl(Status& /*status*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, Status& /*status*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Status& /*status*/) override {}
  void on_finish_impl(Status& /*status*/) override {}

  HttpRequest& request_;
};

RequestParser::RequestParser(HttpRequest& request) : beast_(std::make_unique<Beast>(request)) {}

RequestParser::~RequestParser() = default;

size_t RequestParser::put(std::string_view input) {
  boost::beast::error_code status;
  const size_t taken = beast_->put(boost::asio::const_buffer(input.data(), input.size()), status);
  const bool needs_more = status == http::error::need_more;
  if (status == http::error::header_limit || (needs_more && input.size() - taken >= kMostHeaderBytes))
    throw Rejection{Rejection::Kind::too_large,
                    fmt::format("the headers are longer than {} bytes.", kMostHeaderBytes)};
  if (status && !needs_more)
    throw Rejection{Rejection::Kind::malformed, "this is not valid HTTP: " + status.message()};
  return taken;
}

bool RequestParser::has_headers() const { return beast_->is_header_done(); }

bool RequestParser::is_done() const { return beast_->is_done(); }

std::optional<uint64_t> RequestParser::body_length() const {
  if (beast_->chunked()) return std::nullopt;
  return beast_->content_length().value_or(0);
}

bool RequestParser::keeps_alive() const { return beast_->keep_alive(); }

}  // namespace snug::server
