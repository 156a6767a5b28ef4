#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "api/requests/request.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/string_util.h"
#include "base/utf8.h"

namespace snug::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";
constexpr std::string_view kLayout = "\n\t";

void write_to_stderr(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

// JSON itself escapes only the first 32.
std::string with_all_controls_escaped(std::string_view json) {
  std::string escaped;
  while (!json.empty()) {
    const Utf8Character character = decode_utf8(json);
    if (is_control(character.code_point)) {
      escaped += fmt::format("\\u{:04x}", static_cast<uint32_t>(character.code_point));
    } else {
      escaped += json.substr(0, character.bytes);
    }
    json.remove_prefix(character.bytes);
  }
  return escaped;
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

Terminal::Terminal()
    : is_live_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb"),
      has_colour_(is_live_ && !environment_variable("NO_COLOR")) {}

void Terminal::write_line(std::string_view colour, std::string_view label, std::string_view message) {
  const std::string_view clear = std::exchange(bar_is_shown_, false) ? kClearLine : "";
  const std::string text = escape_controls(message, kLayout);
  write_to_stderr(has_colour_ ? fmt::format("{}\x1b[{}m{}\x1b[0m {}\n", clear, colour, label, text)
                              : fmt::format("{}{} {}\n", clear, label, text));
}

void Terminal::note(std::string_view message) {
  if (!is_quiet) write_line("2", "snug:", message);
}

void Terminal::warn(std::string_view message) { write_line("33", "snug: warning:", message); }

void Terminal::show_reasoning(std::string_view text) {
  if (is_quiet) return;
  if (!std::exchange(is_reasoning_, true)) note("reasoning");
  const std::string kept = drop_controls(text, kLayout);
  write_to_stderr(has_colour_ ? fmt::format("\x1b[2m{}\x1b[0m", kept) : kept);
}

void Terminal::end_reasoning() {
  if (std::exchange(is_reasoning_, false)) write_to_stderr("\n\n");
}

void Terminal::progress(std::string_view task, uint64_t done_bytes, uint64_t total_bytes) {
  count(task, done_bytes, total_bytes, "");
}

void Terminal::count(std::string_view task, uint64_t done, uint64_t total, std::string_view things) {
  // A log gets a line now and then; a task that is over quickly shows nothing.
  const double interval_seconds = is_live_ ? 0.1 : 10;
  if (is_quiet) return;
  if (done >= total) {
    if (std::exchange(bar_is_shown_, false)) write_to_stderr(std::string(kClearLine));
    task_.clear();
    return;
  }
  if (task != task_ || done < first_done_) {
    task_ = task;
    task_time_ = Stopwatch();
    first_done_ = done;
    next_update_seconds_ = interval_seconds;
  }
  const double seconds = task_time_.seconds();
  if (seconds < next_update_seconds_) return;
  next_update_seconds_ = seconds + interval_seconds;

  const double rate = static_cast<double>(done - first_done_) / seconds;
  std::string figures = things.empty() ? fmt::format("{} of {}, {:.1f} MB/s", format_byte_size(done),
                                                     format_byte_size(total), rate / 1e6)
                                       : fmt::format("{} of {} {}, {:.2f}/s", done, total, things, rate);
  if (rate > 0) {
    figures += fmt::format(", {} left", format_duration(static_cast<double>(total - done) / rate));
  }
  if (!is_live_) {
    note(fmt::format("{}: {}", task, figures));
    return;
  }
  // A line that wraps could not be redrawn.
  const size_t columns = terminal_columns() - 1;
  const size_t bar_width = std::clamp<size_t>(columns - std::min(columns, task.size() + 50), 8, 30);
  const std::string filled(done * bar_width / total, '#');
  const std::string line = fmt::format("{} [{:<{}}] {}", task, filled, bar_width, figures);
  write_to_stderr(fmt::format("{}{}", kClearLine, drop_controls(line.substr(0, columns))));
  bar_is_shown_ = true;
}

int Terminal::report(const Error& error) {
  write_line("31", "snug: error:", error.what());
  const bool is_bad_input = error.kind() == ErrorKind::bad_input;
  const bool does_not_fit = error.kind() == ErrorKind::does_not_fit;
  if (wants_json && std::ferror(stdout) == 0) {
    Json::Object details = {{"kind", is_bad_input   ? "bad_input"
                                     : does_not_fit ? "does_not_fit"
                                                    : "failed"},
                            {"message", error.what()}};
    if (does_not_fit) details.emplace_back("min_ram_bytes", error.min_ram_bytes());
    print_json({{"error", std::move(details)}});
  }
  return is_bad_input ? 2 : does_not_fit ? 3 : 1;
}

void Terminal::print(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  const std::string filtered = is_terminal ? drop_controls(text, kLayout) : "";
  if (is_terminal) text = filtered;
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("standard output: writing failed: {}. Check where it goes.", describe_errno(errno));
  }
}

void Terminal::print_report(std::string_view text) { print(escape_controls(text, kLayout)); }

void Terminal::print_json(Json::Object members) {
  members.emplace(members.begin(), "schema", 1);
  print(with_all_controls_escaped(Json(std::move(members)).dump()) + "\n");
}

std::string argument_or_stdin(const std::optional<std::string>& argument) {
  if (argument) return *argument;
  std::string text =
      decode_text(read_to_end(STDIN_FILENO, kMostPromptBytes, "standard input"), "standard input");
  // Windows' line ends would be other tokens, and so give another answer.
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

}  // namespace snug::cli
