// A batch's input and output, as far as they are read before there is a model.

#include <set>

#include "base/error.h"
#include "fuzz/targets.h"
#include "server/batch/work_list.h"

namespace snug::fuzz {

// An input, and after a divider what an earlier run left. Whatever is accepted must resume to exactly one
// line for each request, even from a line that is cut short.
void fuzz_batch(std::string_view input) {
  namespace batch = server::batch;
  constexpr std::string_view kDivider = "\n====\n";
  constexpr size_t kSortingBytes = 512;  // So that runs are merged.
  const size_t divider = std::min(input.find(kDivider), input.size());
  const std::string path =
      write_file("output", input.substr(std::min(divider + kDivider.size(), input.size())));
  std::set<std::string> ids;
  for (int run = 0; run < 3; ++run) {
    try {
      batch::OutputFile output(path, -1);
      MemoryStream lines(input.substr(0, divider));
      batch::WorkList work(lines, "input", output, "model", 16, kSortingBytes);
      const batch::WorkList::Counts& counts = work.counts();
      SNUG_CHECK(counts.lines == work.size() + counts.earlier_completed + counts.earlier_failed);
      SNUG_CHECK(run < 2 || work.size() == 0);
      if (work.size() > 0) SNUG_CHECK(work.backlog().new_tokens > 0);
      output.drop_unfinished();
      for (uint64_t left = run == 0 ? work.size() / 2 : work.size(); left > 0; --left) {
        batch::Task task = *work.next(batch::kMostLineBytes);
        SNUG_CHECK(ids.insert(task.id.hex()).second);
        try {
          if (!task.error) task.text = batch::parse_request(task.text, 100).dump();
        } catch (const batch::LineError& error) {
          task.error = error;
        }
        output.begin(task.id, task.custom_id, task.error ? 0 : 200);
        if (!task.error) output.add(task.text);
        output.end(task.line, task.error);
      }
      output.begin({}, std::nullopt, 200);
      output.add("\"" + std::string(100 * kKiB, '}'));
    } catch (const Error&) {
      SNUG_CHECK(run == 0);
      throw;
    }
  }
}

}  // namespace snug::fuzz
