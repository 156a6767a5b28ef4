#include "explain/reading/log_stream.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "base/gzip_stream.h"
#include "base/saved_text.h"

namespace snug::explain {
namespace {

class UpToDamage final : public ByteStream {
 public:
  UpToDamage(GzipStream& content, Reporter& reporter) : content_(content), reporter_(reporter) {}

 private:
  std::string_view refill() override {
    try {
      if (!has_ended_) return content_.next();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      reporter_.warn("the gzip file is damaged or cut short, so only its start was read.");
      has_ended_ = true;
    }
    return {};
  }

  GzipStream& content_;
  Reporter& reporter_;
  bool has_ended_ = false;
};

}  // namespace

LogFacts read_log(int descriptor, const std::string& source, Reporter& reporter) {
  GzipStream content(descriptor, source, 128 * kKiB);
  UpToDamage saved(content, reporter);
  SavedText text(saved, source, SavedText::Damage::skipped);
  return read_facts(text);
}

}  // namespace snug::explain
