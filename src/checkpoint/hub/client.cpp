#include "checkpoint/hub/client.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/string_util.h"
#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/retry.h"

namespace snug::hub {
namespace {

constexpr double kHurriedTimeoutSeconds = 3;
constexpr int kMostRedirects = 10;
constexpr uint64_t kMostListingBytes = kMiB;
constexpr uint64_t kMostFileBytes = uint64_t{1} << 48;

// Empty unless `text` is a listing.
std::optional<Revision> parse_listing(std::string_view text) {
  Revision revision;
  std::vector<std::string> names;
  try {
    Json::parse(text, "listing", [&](const std::vector<std::string>& path, Json& value) {
      if (!value.is_string()) return true;
      if (path.size() == 1 && path[0] == "sha") revision.commit = value.string();
      if (path[0] == "siblings" && path.back() == "rfilename" && is_safe_path(value.string())) {
        names.push_back(value.string());
      }
      return true;
    });
  } catch (const Error&) {
    return std::nullopt;
  }
  if (revision.commit.empty()) return std::nullopt;
  std::sort(names.begin(), names.end());
  if (!names.empty()) revision.names = std::move(names);
  return revision;
}

// A file's etag and size, gathered along its redirects. The Hub's word comes first: a CDN's etags are
// its own.
struct FileHeaders {
  std::string etag;
  std::optional<uint64_t> size_bytes;

  void take_from(const Response& response) {
    if (etag.empty()) etag = bare_etag(response.header("x-linked-etag"));
    const std::string own_etag = bare_etag(response.header("etag"));
    if (etag.empty() && (response.succeeded() || is_checksum(own_etag))) etag = own_etag;
    if (!size_bytes) size_bytes = parse_unsigned(response.header("x-linked-size"));
    if (!size_bytes && response.succeeded()) size_bytes = parse_unsigned(response.header("content-length"));
  }
  [[nodiscard]] bool is_complete() const { return !etag.empty() && size_bytes; }
};

bool says_no_such_file(const Response& response) {
  const std::string_view code = response.header("x-error-code");
  return code == "EntryNotFound" || (response.status == 404 && code.empty());
}

bool denies_access(const Response& response) { return response.status == 401 || response.status == 403; }

}  // namespace

Revision Client::resolve(bool in_a_hurry) {
  double timeout_seconds = settings_.answer_timeout_seconds;
  if (in_a_hurry) timeout_seconds = std::min(timeout_seconds, kHurriedTimeoutSeconds);
  int failed_listings = 0;
  return Retries(id_.repository, in_a_hurry ? 0 : kMostRetries, reporter_).run([&] {
    // A mirror may serve files although its listing is missing or broken.
    constexpr int kMostListings = 3;
    if (failed_listings < kMostListings) {
      ++failed_listings;
      if (std::optional<Revision> listed = list(timeout_seconds)) return *listed;
      failed_listings = kMostListings;
    }
    return Revision{find_commit(timeout_seconds), std::nullopt};
  });
}

std::optional<Revision> Client::list(double timeout_seconds) {
  std::string text;
  const auto collect = [&](const Response& /*response*/, std::string_view bytes) {
    text += bytes;
    return text.size() <= kMostListingBytes;
  };
  const Response response = send({.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint,
                                                     id_.repository, url_encode(id_.revision)),
                                  .sink = collect,
                                  .timeout_seconds = timeout_seconds});
  std::optional<Revision> revision = response.succeeded() ? parse_listing(text) : std::nullopt;
  if (revision) revision->commit = checked_word(revision->commit, "commit");
  return revision;
}

std::string Client::find_commit(double timeout_seconds) {
  const Response response =
      send({.url = file_url(id_.revision, "config.json"), .timeout_seconds = timeout_seconds},
           [](const Response& redirect) { return redirect.header("x-repo-commit").empty(); });
  const std::string_view commit = response.header("x-repo-commit");
  if (response.status >= 400 && (commit.empty() || !says_no_such_file(response))) throw_refusal(response);
  return checked_word(commit, "commit");
}

std::optional<RemoteFile> Client::describe(const std::string& commit, const std::string& name) {
  FileHeaders headers;
  const Response response = Retries(printable(name), kMostRetries, reporter_).run([&] {
    headers = {};
    return send({.url = file_url(commit, name), .timeout_seconds = settings_.answer_timeout_seconds},
                [&](const Response& redirect) {
                  headers.take_from(redirect);
                  return !headers.is_complete();
                });
  });
  if (says_no_such_file(response)) return std::nullopt;
  if (response.status >= 400) throw_refusal(response);
  headers.take_from(response);
  if (!headers.size_bytes || *headers.size_bytes > kMostFileBytes) {
    fail("{}: {} gave no usable size for {}. Check HF_ENDPOINT and any proxy.", id_.repository,
         printable(response.origin), printable(name));
  }
  return RemoteFile{commit, name, checked_word(headers.etag, "etag"), *headers.size_bytes};
}

void Client::read(const RemoteFile& file, uint64_t offset_bytes, uint64_t bytes, const BodySink& sink) {
  const Response response =
      send({.url = file_url(file.commit, file.name),
            .headers = {fmt::format("Range: bytes={}-{}", offset_bytes, offset_bytes + bytes - 1)},
            .sink = sink,
            .timeout_seconds = settings_.stall_timeout_seconds,
            .is_download = true});
  if (response.succeeded()) return;
  if (response.origin == origin_of(settings_.endpoint) && !response.header("x-error-code").empty()) {
    throw_refusal(response);
  }
  // The file was there a moment ago. Most likely a signed address expired, and asking again renews it.
  throw Setback{fmt::format("{} answered {}", printable(response.origin), response.status_text())};
}

Response Client::send(Request request, const RedirectFilter& should_follow) {
  const std::string home = origin_of(settings_.endpoint);
  request.headers.emplace_back("Accept-Encoding: identity");
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string origin = origin_of(request.url);
    if (!origin.starts_with("https://") && !(origin.starts_with("http://") && home.starts_with("http://"))) {
      fail("{}: {} redirected to an address that is not HTTPS. Check HF_ENDPOINT and any proxy.",
           id_.repository, home);
    }
    Response response = origin == home ? send_home(request) : http_.send(request);
    throw_if_busy(response);
    if (response.redirect_url.empty() || (should_follow && !should_follow(response))) return response;
    request.url = response.redirect_url;
  }
  fail("{}: {} redirected more than {} times. Check HF_ENDPOINT and any proxy.", id_.repository, home,
       kMostRedirects);
}

// The Hub turns an expired token down even for a public model, which needs none.
Response Client::send_home(const Request& request) {
  if (settings_.token.empty() || goes_without_token_) return http_.send(request);
  Request with_token = request;
  with_token.headers.push_back("Authorization: Bearer " + settings_.token);
  Response response = http_.send(with_token);
  if (!denies_access(response) || response.header("x-error-code") == "GatedRepo") return response;
  Response without = http_.send(request);
  throw_if_busy(without);
  // A mirror may hide a private file behind a bare 404, which must not be taken for its absence.
  if (denies_access(without) || (without.status >= 400 && without.header("x-error-code").empty()))
    return response;
  token_refusal_ = response.status_text();
  goes_without_token_ = without.status < 400;
  if (goes_without_token_) {
    reporter_.warn(fmt::format("{}: your token was turned down ({}), so snug goes on without it.",
                               id_.repository, token_refusal_));
  }
  return without;
}

std::string Client::token_advice() const {
  const std::string source =
      settings_.profile.empty() ? "HF_TOKEN" : fmt::format("HF_PROFILE '{}'", printable(settings_.profile));
  if (!token_refusal_.empty())
    return fmt::format("renew your token ({}), which was turned down ({})", source, token_refusal_);
  if (!settings_.token.empty())
    return fmt::format("check that your token ({}) is valid and may read it", source);
  if (settings_.profile.empty()) return "set HF_TOKEN to a token that may read it";
  return fmt::format("correct or unset {}, which has no stored token", source);
}

std::string Client::file_url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_.repository, url_encode(revision),
                     url_encode(name, "/"));
}

std::string Client::checked_word(std::string_view word, std::string_view what) const {
  if (!is_safe_word(word)) {
    fail("{}: {} gave no usable {} ('{}'), so it does not seem to be a Hub. Check HF_ENDPOINT and any proxy.",
         id_.repository, origin_of(settings_.endpoint), what, printable(word));
  }
  return std::string(word);
}

void Client::throw_refusal(const Response& response) const {
  const std::string home = origin_of(settings_.endpoint);
  const std::string_view code = response.header("x-error-code");
  if (code == "GatedRepo") {
    refuse("{0}: this model is gated ({3}). Ask for access at {1}/{0}, and {2}.", id_.repository, home,
           token_advice(), response.status_text());
  }
  if (code == "RevisionNotFound") {
    refuse("{0}: the revision '{1}' was not found. Choose a branch, tag or commit from {2}/{0}.",
           id_.repository, printable(id_.revision), home);
  }
  if (!denies_access(response) && response.status != 404) {
    fail("{}: {} answered {}. Check HF_ENDPOINT and any proxy, then try again.", id_.repository,
         printable(response.origin), response.status_text());
  }
  const bool may_be_revision = code.empty() && id_.revision != "main";
  refuse(
      "{}: this model{} was not found at {} ({}), and no local file or folder has that name. Check the "
      "spelling. If the model is private or gated, {}.",
      id_.repository, may_be_revision ? fmt::format(" or its revision '{}'", printable(id_.revision)) : "",
      home, response.status_text(), token_advice());
}

}  // namespace snug::hub
