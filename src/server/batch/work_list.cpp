#include "server/batch/work_list.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/string_util.h"

namespace snug::server::batch {
namespace {

// Most answers end well before a generous limit.
constexpr uint32_t kTypicalNewTokens = 256;
// What the ledger is charged for a request, and for each token that it has room for.
constexpr uint64_t kRequestBytes = 32 * kKiB;
constexpr uint64_t kTokenBytes = 12;
constexpr uint64_t kMostReservedTokens = 8192;

struct Done {
  EarlierResult result;

  bool operator<(const Done& other) const {
    return std::tie(result.id.request, result.line) < std::tie(other.result.id.request, other.result.line);
  }
};

// Bad lines may be alike in all but their place.
Digest with_line(const Digest& digest, uint64_t line) {
  return Hasher().add(fmt::format("{} {} {}", digest[0], digest[1], line)).digest();
}

}  // namespace

WorkList::WorkList(ByteStream& input, const std::string& source, OutputFile& output, std::string_view model,
                   uint32_t usual_new_tokens, size_t sorting_bytes)
    : model_(Hasher().add(model).short_digest()),
      usual_new_tokens_(usual_new_tokens),
      texts_(output.folder()),
      in_order_(output.folder(), sorting_bytes) {
  ExternalSorter<Done> done(output.folder(), sorting_bytes);
  output.read_earlier([&](const EarlierResult& result) {
    if (result.id.model != model_) {
      refuse(
          "{}: line {} was answered by another model, or with other options that change answers, than this "
          "run's: {}. Give the same as before, or pass another --output.",
          output.path(), result.line, model);
    }
    done.add({result});
  });
  ExternalSorter<ByKey> by_request(output.folder(), sorting_bytes);
  {
    ExternalSorter<ByKey> by_custom_id(output.folder(), sorting_bytes);
    read_input(input, by_custom_id);
    mark_repeats(by_custom_id, by_request);
  }

  std::optional<Done> earlier = done.next();
  while (const std::optional<ByKey> record = by_request.next()) {
    if (!earlier || earlier->result.id.request != record->request) {
      in_order_.add({*record});
      continue;
    }
    ++(earlier->result.has_failed ? counts_.earlier_failed : counts_.earlier_completed);
    while (earlier && earlier->result.id.request == record->request) earlier = done.next();
  }
  if (earlier) {
    refuse(
        "{}: line {} answers a request that is not in {}. Pass another --output; or, if you have changed or "
        "moved "
        "that request, remove the line.",
        output.path(), earlier->result.line, source);
  }
}

void WorkList::read_input(ByteStream& input, ExternalSorter<ByKey>& by_custom_id) {
  LineReader reader(input);
  while (const std::optional<LineReader::Line> line = reader.next()) {
    const Survey found = survey(*line);
    Json::Array note = {found.custom_id ? Json(*found.custom_id) : Json()};
    if (found.error)
      note.insert(note.end(), {found.error->code, found.error->message, found.error->parameter});
    const std::string note_text = Json(std::move(note)).dump();
    const std::string_view text = found.error ? std::string_view() : line->text;
    const Digest content = Hasher().add(line->text).digest();
    by_custom_id.add(
        {{.order = found.error ? OrderKey() : found.order,
          .key = found.custom_id ? Hasher().add(*found.custom_id).digest() : with_line(content, line->number),
          .is_bad = found.error.has_value(),
          .line = line->number,
          .request = content,
          .offset_bytes = texts_.size_bytes(),
          .note_bytes = static_cast<uint32_t>(note_text.size()),
          .text_bytes = static_cast<uint32_t>(text.size())}});
    texts_.append(note_text);
    texts_.append(text);
    ++counts_.lines;
    if (!found.error) measure(found);
  }
}

void WorkList::measure(const Survey& found) {
  const uint64_t most_new_tokens = found.most_new_tokens.value_or(usual_new_tokens_);
  counts_.lines_with_images += found.has_images ? 1 : 0;
  sequences_ += found.sequences;
  prompt_tokens_ += found.prompt_tokens;
  new_tokens_ += found.sequences * std::min<uint64_t>(most_new_tokens, kTypicalNewTokens);
  reserved_tokens_ += std::min(kMostReservedTokens * found.sequences,
                               found.prompt_tokens + found.sequences * most_new_tokens);
  longest_tokens_ = std::max(longest_tokens_, found.longest_prompt + most_new_tokens);
}

// Of the lines with one custom_id, the first that is sound keeps it.
void WorkList::mark_repeats(ExternalSorter<ByKey>& by_custom_id, ExternalSorter<ByKey>& by_request) {
  std::optional<Digest> last_key;
  uint64_t first_line = 0;
  while (std::optional<ByKey> record = by_custom_id.next()) {
    if (std::exchange(last_key, record->key) == record->key) {
      record->first_line = first_line;
      record->is_bad = true;
      record->order = {};
    } else {
      first_line = record->line;
    }
    if (record->is_bad) record->request = with_line(record->request, record->line);
    record->key = record->request;
    by_request.add(*record);
  }
}

Backlog WorkList::backlog() const {
  const auto mean = [&](uint64_t total) {
    return static_cast<uint32_t>(std::max<uint64_t>(1, ceil_div(total, std::max<uint64_t>(sequences_, 1))));
  };
  const double share_left = static_cast<double>(size()) / static_cast<double>(counts_.lines);
  return {.requests = std::max<uint64_t>(1, std::llround(share_left * static_cast<double>(sequences_))),
          .prompt_tokens = mean(prompt_tokens_),
          .new_tokens = mean(new_tokens_),
          .longest_tokens = static_cast<uint32_t>(std::min<uint64_t>(longest_tokens_, UINT32_MAX)),
          .usual_new_tokens = usual_new_tokens_,
          // One request runs, and one waits for its place.
          .bytes_each = 2 * (kRequestBytes + kTokenBytes * mean(reserved_tokens_))};
}

std::optional<Task> WorkList::next(uint64_t most_bytes) {
  const std::optional<ByOrder> record = in_order_.next();
  if (!record) return std::nullopt;
  const bool is_read = !record->is_bad && record->text_bytes <= most_bytes;
  Task task{.id = {record->request, model_}, .line = record->line};
  task.text.resize(record->note_bytes + (is_read ? record->text_bytes : 0));
  texts_.read(record->offset_bytes, task.text.data(), task.text.size());
  const Json::Array note =
      Json::parse(std::string_view(task.text).substr(0, record->note_bytes), "a temporary file").array();
  task.text.erase(0, record->note_bytes);

  // A repeat gives its custom_id up, or it could be taken for the answer to the first.
  if (note[0].is_string() && record->first_line == 0) task.custom_id = note[0].string();
  if (note.size() > 1) {
    task.error = {note[1].string(), note[2].string(), note[3].string()};
  } else if (record->first_line != 0) {
    task.error = {"duplicate_custom_id",
                  fmt::format("the `custom_id` '{}' is repeated from line {}. Give each line one of its own.",
                              printable(note[0].string()), record->first_line),
                  "custom_id"};
  } else if (!is_read) {
    task.error = {"line_too_long",
                  fmt::format("it is longer than {}, which is the limit with this context.",
                              format_byte_size(most_bytes)),
                  "", true};
  }
  return task;
}

}  // namespace snug::server::batch
