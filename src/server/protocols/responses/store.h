#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "server/ledger.h"

namespace snug::server {

// The responses that a later request may name, as JSON text in a fixed amount of memory. Those that were used
// longest ago make room for new ones. For any thread. It must outlive all that it hands out.
class ResponseStore {
 public:
  // What one response added to a conversation. It stays while any later turn does.
  struct Turn {
    explicit Turn(Ledger& ledger) : lease(ledger) {}
    ~Turn();

    std::shared_ptr<Turn> previous;
    std::string input;  // Both are lists of items.
    std::string output;
    uint64_t conversation_bytes = 0;  // Leased for this turn and all before it.
    Ledger::Lease lease;
  };
  struct Entry {
    explicit Entry(Ledger& ledger) : lease(ledger) {}

    std::string id;
    std::string head;  // The response's members but for its output, left open.
    std::shared_ptr<Turn> turn;
    Ledger::Lease lease;
  };
  struct Addition {
    std::string_view id;
    std::string_view head;
    std::shared_ptr<Turn> previous;
    std::string_view input;
    size_t output_bytes;
    std::function<void(std::string&)> write_output;  // Called only once there is room.
  };

  explicit ResponseStore(uint64_t most_bytes) : most_bytes_(most_bytes) { ledger_.set_limit(most_bytes); }

  // Does nothing if its conversation cannot fit.
  void add(const Addition& addition);
  // Null if there is none.
  std::shared_ptr<const Entry> find(std::string_view id);
  bool remove(std::string_view id);

 private:
  using Entries = std::list<std::shared_ptr<const Entry>>;

  bool make_room(Ledger::Lease& lease, uint64_t bytes);

  const uint64_t most_bytes_;
  Ledger ledger_;
  std::mutex mutex_;
  Entries entries_;  // By their last use, oldest first.
  std::map<std::string_view, Entries::iterator> by_id_;
};

}  // namespace snug::server
