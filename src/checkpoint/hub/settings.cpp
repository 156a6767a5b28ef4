#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/hub/names.h"

namespace snug::hub {
namespace {

constexpr double kDefaultTimeoutSeconds = 10;
// Some set a billion seconds to mean "be patient". A dead connection must still end.
constexpr double kMostTimeoutSeconds = 600;

std::optional<std::string> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

bool is_switched_on(const char* name) {
  const std::string value = to_lower(trim(environment_variable(name).value_or("")));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// This and the next leave what they cannot find as it is, as Python's os.path does.
std::string expand_tilde(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string name = path.substr(1, end - 1);
  if (const auto home = environment_variable("HOME"); home && name.empty()) return *home + path.substr(end);
  const passwd* const user = name.empty() ? getpwuid(getuid()) : getpwnam(name.c_str());
  return user != nullptr ? user->pw_dir + path.substr(end) : path;
}

std::string expand_variables(std::string path) {
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const size_t brace = path[at + 1] == '{' ? path.find('}', at) : std::string::npos;
    const bool has_braces = brace != std::string::npos;
    size_t end = has_braces ? brace + 1 : at + 1;
    while (!has_braces && (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_'))
      ++end;
    const std::string name =
        has_braces ? path.substr(at + 2, brace - at - 2) : path.substr(at + 1, end - at - 1);
    const char* const value = std::getenv(name.c_str());
    if (value != nullptr) path.replace(at, end - at, value);
    at = value != nullptr ? at + std::strlen(value) : end;
  }
  return path;
}

std::string read_path(std::initializer_list<const char*> names, const std::string& otherwise) {
  return expand_variables(expand_tilde(first_set(names).value_or(otherwise)));
}

// `hf auth login` keeps each profile's token in a section of an INI file.
std::string find_stored_token(std::string_view stored, const std::string& profile) {
  std::string_view section;
  for (const std::string_view line : split(stored, '\n')) {
    if (line.starts_with('[')) section = trim(line);
    const size_t sign = line.find_first_of("=:");
    if (section == "[oauth-" + profile + "]" && sign != std::string_view::npos &&
        trim(line.substr(0, sign)) == "hf_token")
      return std::string(line.substr(sign + 1));
  }
  return "";
}

std::string read_token(const std::string& home, const std::string& profile) {
  std::string source = "HF_TOKEN";
  std::optional<std::string> text = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!text || !profile.empty()) {
    source = read_path({"HF_TOKEN_PATH"}, join_path(home, "token"));
    if (!profile.empty()) source = join_path(folder_of(source), "stored_tokens");
    text = decode_text(try_read_file(source).value_or(""), source);
    if (!profile.empty()) text = find_stored_token(*text, profile);
  }
  const std::string_view token = trim(*text);
  if (std::any_of(token.begin(), token.end(), [](unsigned char byte) { return byte <= ' ' || byte > '~'; })) {
    refuse("{}: the token holds a space, a line break or another odd character. Copy it again.", source);
  }
  return std::string(token);
}

std::string read_endpoint() {
  std::string endpoint(trim(environment_variable("HF_ENDPOINT").value_or("https://huggingface.co")));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  const std::string origin = origin_of(endpoint);
  if (!origin.starts_with("https://") && !origin.starts_with("http://")) {
    refuse("HF_ENDPOINT: this is not an address that starts with https:// or http://. Correct or unset it.");
  }
  return endpoint;
}

double read_timeout_seconds(const char* name) {
  const auto text = environment_variable(name);
  if (!text) return kDefaultTimeoutSeconds;
  char* rest = nullptr;
  const double seconds = std::strtod(text->c_str(), &rest);
  if (!trim(rest).empty() || !(seconds > 0)) {
    refuse("{}: '{}' is not a positive number of seconds. Correct or unset it.", name, printable(*text));
  }
  return std::min(seconds, kMostTimeoutSeconds);
}

}  // namespace

Settings read_settings() {
  const std::string home = read_path(
      {"HF_HOME"}, join_path(environment_variable("XDG_CACHE_HOME").value_or("~/.cache"), "huggingface"));
  Settings settings;
  settings.cache_folder = read_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, join_path(home, "hub"));
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (is_switched_on(name)) {
      settings.offline_variable = name;
      return settings;
    }
  }
  settings.endpoint = read_endpoint();
  if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    settings.profile = environment_variable("HF_PROFILE").value_or("");
    settings.token = read_token(home, settings.profile);
  }
  settings.ca_file = first_set({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or("");
  settings.ca_folder = environment_variable("SSL_CERT_DIR").value_or("");
  settings.answer_timeout_seconds = read_timeout_seconds("HF_HUB_ETAG_TIMEOUT");
  settings.stall_timeout_seconds = read_timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT");
  return settings;
}

}  // namespace snug::hub
