#include "server/protocols/json_pieces.h"

#include "base/utf8.h"

namespace snug::server {

void append_escaped(std::string& out, std::string_view text) {
  const std::string quoted = Json(std::string(text)).dump();
  out.append(quoted, 1, quoted.size() - 2);
}

Reply write_text(std::string& out, std::string_view text) {
  constexpr size_t kRunBytes = 1024;
  while (!text.empty()) {
    size_t end = 0;
    while (end < std::min(text.size(), kRunBytes)) end += decode_utf8(text.substr(end)).bytes;
    append_escaped(out, text.substr(0, end));
    text.remove_prefix(end);
    co_yield Reply::Pause::for_client;
  }
}

Reply write_answer_text(std::string& out, const Work& work, size_t index, bool keeps_stop) {
  AnswerReader reader = work.reader(index, keeps_stop);
  while (const std::optional<AnswerReader::Piece> piece = reader.next()) {
    append_escaped(out, piece->text);
    co_yield Reply::Pause::for_client;
  }
}

Reply write_prompt_text(std::string& out, const Work& work, size_t index) {
  if (!work.prompt_text(index).empty()) {
    co_yield write_text(out, work.prompt_text(index));
    co_return;
  }
  TextStream stream(work.tokenizer(), std::span<const TokenId>());
  for (const TokenId token : work.job(index).order().prompt) {
    append_escaped(out, stream.push(token));
    co_yield Reply::Pause::for_client;
  }
  append_escaped(out, stream.finish());
}

Reply write_json(std::string& out, std::string_view json) {
  constexpr size_t kRunBytes = 2048;
  for (size_t at = 0; at < json.size(); at += kRunBytes) {
    out += json.substr(at, kRunBytes);
    co_yield Reply::Pause::for_client;
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine outlives its call.
Reply write_list(std::string& out, size_t first, size_t end, std::function<Json(size_t)> item) {
  out += '[';
  for (size_t index = first; index < end; ++index) {
    out += index > first ? ", " : "";
    out += item(index).dump();
    co_yield Reply::Pause::for_client;
  }
  out += ']';
}

std::string opened(Json::Object members) {
  std::string text = Json(std::move(members)).dump();
  text.pop_back();
  return text;
}

}  // namespace snug::server
