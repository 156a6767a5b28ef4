#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/reporter.h"
#include "base/stopwatch.h"

namespace snug::cli {

// Results go to stdout, and all else to stderr, with bars and colour only on a terminal.
class Terminal final : public Reporter {
 public:
  Terminal();

  bool wants_json = false;
  bool is_quiet = false;
  int exit_status = 0;  // For a command that has said all that there is to say.

  void note(std::string_view message) override;
  void warn(std::string_view message) override;
  void progress(std::string_view task, uint64_t done_bytes, uint64_t total_bytes) override;
  // The same for a task that is counted in `things`, such as "requests". Empty means bytes.
  void count(std::string_view task, uint64_t done, uint64_t total, std::string_view things);
  // Returns the exit status.
  int report(const Error& error);

  // A model's reasoning, as it comes, in faint type. It is no result, so it goes to stderr.
  void show_reasoning(std::string_view text);
  void end_reasoning();

  // At once. A terminal is not sent control characters, with which a model could drive it.
  static void print(std::string_view text);
  // Our own text, which may quote names and files. Their control characters are escaped wherever it goes,
  // since a pipe or a log ends on a terminal too.
  static void print_report(std::string_view text);
  // Adds the schema's version.
  static void print_json(Json::Object members);

 private:
  void write_line(std::string_view colour, std::string_view label, std::string_view message);

  bool is_live_;
  bool has_colour_;
  bool bar_is_shown_ = false;
  bool is_reasoning_ = false;

  std::string task_;
  Stopwatch task_time_;
  uint64_t first_done_ = 0;
  double next_update_seconds_ = 0;
};

// Text as the user gave it: the argument if there is one, else all of standard input.
std::string argument_or_stdin(const std::optional<std::string>& argument);

}  // namespace snug::cli
