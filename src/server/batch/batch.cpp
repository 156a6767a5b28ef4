#include "server/batch/batch.h"

#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <future>
#include <thread>

#include "base/gzip_stream.h"
#include "base/saved_text.h"
#include "base/thread.h"
#include "server/batch/feeder.h"
#include "server/batch/identity.h"
#include "server/host.h"
#include "server/protocols/full_context.h"

namespace snug::server::batch {
namespace {

constexpr size_t kInputPieceBytes = 64 * kKiB;
// An embedder's passes are filled with many short requests, whatever the concurrency.
constexpr uint32_t kFewestOpen = 128;
constexpr uint32_t kMostOpen = 2048;
constexpr uint32_t kNoImageLimit = 1U << 24;
// The work list's sorter, and the scratch files' and the output's buffers and unwritten pages.
constexpr uint64_t kFilesBytes = kSortingBytes + 3 * kMiB;

WorkList list_work(const Order& order, int descriptor, OutputFile& output, Reporter& reporter) {
  const std::string source = order.input == "-" ? "standard input" : order.input;
  struct stat status{};
  const uint64_t size_bytes = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  uint64_t dropped_bytes = 0;
  GzipStream packed(descriptor, source, kInputPieceBytes, [&](uint64_t bytes) {
    if (size_bytes == 0) return;
    reporter.progress("reading", bytes, size_bytes);
    if (bytes - dropped_bytes < kMiB) return;
    drop_pages_before(descriptor, bytes);
    dropped_bytes = bytes;
  });
  SavedText text(packed, source);
  return {text, source, output, identity_of(order), order.usual_new_tokens};
}

// What sequences hold beyond these is in the backlog's `bytes_each`.
Limits limits_for(uint32_t context_tokens, uint32_t /*concurrency*/) {
  Limits limits(context_tokens, 1, 0);
  limits.connections = 0;
  return limits;
}

// A server would do without its vision tower rather than slow text down, but a batch's images are certain to
// come. If the model can take none, only their lines fail.
void load_with_images_if(bool has_images, Settings& settings, const std::function<void()>& load) {
  if (!has_images || settings.model.image_tokens) return load();
  settings.model.image_tokens = kNoImageLimit;
  try {
    load();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    settings.model.image_tokens.reset();
    load();
  }
}

void warn_of_short_context(const Context& context, Reporter& reporter) {
  if (!has_short_context(context)) return;
  reporter.warn(
      fmt::format("the budget holds a context of only {} tokens. A request that needs more is left for a run "
                  "with more --ram.",
                  context.service.model().context_tokens()));
}

// Runs the engine on this thread, and the feeder on another.
void run_together(Host& host, Feeder& feeder, Ticker& ticker) {
  std::exception_ptr failure;
  {
    std::promise<void> filled;
    const auto feed = [&] {
      try {
        feeder.fill();
      } catch (...) {
        failure = std::current_exception();
      }
      filled.set_value();
      try {
        if (!failure) feeder.run();
      } catch (...) {
        failure = std::current_exception();
      }
      host.stop();
    };
    const Thread feeding(feed, 8 * kMiB);  // Templates recurse deeply.
    filled.get_future().wait();            // Or the first pass would have only the first request.
    try {
      host.run();
    } catch (...) {
      ticker.end();
      throw;
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Summary run(const Order& order, Reporter& reporter,
            const std::function<void(uint64_t, uint64_t)>& on_progress) {
  mallopt(M_MMAP_THRESHOLD, 64 * kKiB);
  mallopt(M_ARENA_MAX, 1);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on a file's size is then reported as a full disk is.
  const Stopwatch clock;
  const Descriptor input = order.input == "-" ? Descriptor(dup(STDIN_FILENO)) : open_to_read(order.input);
  OutputFile output(order.output, input.number());
  if (!output.is_locked())
    reporter.warn(order.output +
                  ": its file system has no locks, so start no second batch with this output.");
  WorkList work = list_work(order, input.number(), output, reporter);
  output.drop_unfinished();
  const WorkList::Counts& counts = work.counts();
  Summary summary{.lines = counts.lines,
                  .completed = counts.earlier_completed,
                  .failed = counts.earlier_failed,
                  .resumed = counts.earlier_completed + counts.earlier_failed};
  if (work.size() == 0) return summary;
  if (summary.resumed > 0)
    reporter.note(
        fmt::format("resuming: {} of {} requests are in {}", summary.resumed, summary.lines, order.output));

  Settings settings = order.settings;
  settings.most_waiting = kMostOpen;
  Backlog& backlog = settings.model.backlog.emplace(work.backlog());
  backlog.held_bytes = kFilesBytes;
  backlog.chooses_concurrency = settings.model.concurrency == 0;
  settings.model.concurrency = std::max(settings.model.concurrency, 1U);
  Ledger ledger;
  Ticker ticker;
  const Feeder* watched = nullptr;
  const auto report = [&, caller = std::this_thread::get_id()] {
    ticker.tick();
    if (std::this_thread::get_id() == caller && watched != nullptr)
      on_progress(summary.resumed + watched->completed() + watched->failed() + watched->left(),
                  summary.lines);
  };
  std::optional<Host> host;
  load_with_images_if(counts.lines_with_images > 0, settings,
                      [&] { host.emplace(settings, limits_for, ledger, reporter, nullptr, report); });
  const Context& context = host->context();
  const Model& model = context.service.model();
  // The line that is being prepared has no lease.
  ledger.set_limit(context.limits.ledger_bytes - context.limits.body_bytes +
                   (model.description().pooling ? 0 : model.concurrency() * backlog.bytes_each));
  const ModelPlan& plan = model.plan().models[0];
  summary.concurrency = model.concurrency();
  summary.context_tokens = plan.context_tokens;
  summary.pass_rows = plan.pass_rows;
  summary.budget_bytes = model.budget_bytes();
  summary.planned_bytes = model.plan().peak_bytes;
  summary.streamed_bytes_per_pass = plan.streamed_bytes_per_pass;
  summary.load_seconds = clock.seconds();
  warn_of_short_context(context, reporter);
  reporter.note(fmt::format("batch  {} requests, up to {} at once, in passes of up to {} tokens", work.size(),
                            summary.concurrency, summary.pass_rows));

  Feeder feeder(context, work, output, ticker, std::clamp(2 * model.concurrency(), kFewestOpen, kMostOpen));
  watched = &feeder;
  run_together(*host, feeder, ticker);
  output.sync();
  on_progress(summary.lines, summary.lines);
  summary.completed += feeder.completed();
  summary.failed += feeder.failed();
  summary.left = feeder.left();
  summary.first_left = feeder.first_left();
  summary.first_error = feeder.first_error();
  summary.counts = context.service.counts();
  summary.run_seconds = clock.seconds() - summary.load_seconds;
  return summary;
}

}  // namespace snug::server::batch
