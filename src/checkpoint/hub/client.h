#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/names.h"

namespace snug::hub {

struct Revision {
  std::string commit;
  // Sorted. Absent where the server does not list files: then ask for each by name.
  std::optional<std::vector<std::string>> names;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  std::string etag;
  uint64_t size_bytes = 0;
};

// The Hub's routes for one model. Every commit, name and etag that it returns is safe to use in a path.
// The token goes only to the endpoint's own scheme, host and port.
class Client {
 public:
  Client(const ModelId& id, const Settings& settings, Reporter& reporter)
      : id_(id), settings_(settings), reporter_(reporter), http_(settings) {}

  // `in_a_hurry` allows a few seconds and no retry, for a caller that has a cached copy to fall back on.
  Revision resolve(bool in_a_hurry);
  // Empty if the commit has no such file.
  std::optional<RemoteFile> describe(const std::string& commit, const std::string& name);
  // One attempt at a range, which may throw a Setback. The server may send less, or the whole file: see the
  // sink's response.
  void read(const RemoteFile& file, uint64_t offset_bytes, uint64_t bytes, const BodySink& sink);
  void disconnect() { http_.close(); }

 private:
  using RedirectFilter = std::function<bool(const Response& redirect)>;

  std::optional<Revision> list(double timeout_seconds);
  std::string find_commit(double timeout_seconds);
  Response send(Request request, const RedirectFilter& should_follow = {});
  Response send_home(const Request& request);
  [[nodiscard]] std::string token_advice() const;
  [[nodiscard]] std::string file_url(const std::string& revision, const std::string& name) const;
  [[nodiscard]] std::string checked_word(std::string_view word, std::string_view what) const;
  [[noreturn]] void throw_refusal(const Response& response) const;

  const ModelId& id_;
  const Settings& settings_;
  Reporter& reporter_;
  Http http_;
  std::string token_refusal_;  // How the endpoint last turned the token down, if it has.
  bool goes_without_token_ = false;
};

}  // namespace snug::hub
