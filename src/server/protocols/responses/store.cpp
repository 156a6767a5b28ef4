#include "server/protocols/responses/store.h"

#include <utility>

namespace snug::server {
namespace {

// Of an entry or a turn: the object, its id, its nodes and the allocator's own.
constexpr uint64_t kObjectBytes = 384;

}  // namespace

// In a loop, since a conversation may have more turns than the stack has room for.
ResponseStore::Turn::~Turn() {
  while (previous.use_count() == 1) previous = std::shared_ptr<Turn>(previous->previous);
}

bool ResponseStore::make_room(Ledger::Lease& lease, uint64_t bytes) {
  while (!lease.resize(bytes)) {
    if (entries_.empty()) return false;  // Requests in flight hold the rest.
    by_id_.erase(entries_.front()->id);
    entries_.pop_front();
  }
  return true;
}

void ResponseStore::add(const Addition& addition) {
  const uint64_t turn_bytes = kObjectBytes + addition.input.size() + addition.output_bytes;
  const uint64_t entry_bytes = kObjectBytes + addition.head.size();
  const uint64_t conversation_bytes =
      turn_bytes + (addition.previous ? addition.previous->conversation_bytes : 0);
  if (conversation_bytes + entry_bytes > most_bytes_) return;

  const auto entry = std::make_shared<Entry>(ledger_);
  entry->turn = std::make_shared<Turn>(ledger_);
  Turn& turn = *entry->turn;
  const std::lock_guard lock(mutex_);
  if (!make_room(turn.lease, turn_bytes) || !make_room(entry->lease, entry_bytes)) return;
  entry->id = addition.id;
  entry->head = addition.head;
  turn.previous = addition.previous;
  turn.conversation_bytes = conversation_bytes;
  turn.input = addition.input;
  turn.output.reserve(addition.output_bytes);
  addition.write_output(turn.output);
  by_id_[entry->id] = entries_.insert(entries_.end(), entry);
}

std::shared_ptr<const ResponseStore::Entry> ResponseStore::find(std::string_view id) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return *found->second;
}

bool ResponseStore::remove(std::string_view id) {
  const std::lock_guard lock(mutex_);
  const auto node = by_id_.extract(id);
  if (node) entries_.erase(node.mapped());
  return !node.empty();
}

}  // namespace snug::server
