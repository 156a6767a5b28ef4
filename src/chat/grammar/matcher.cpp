#include "chat/grammar/matcher.h"

#include <algorithm>
#include <utility>

namespace snug::grammar {
namespace {

// Each table of slots has twice the room, and is a power of two.
constexpr size_t kMostStates = 512;
constexpr size_t kMostFrames = 8192;
constexpr size_t kMostVisits = 4096;  // For one byte.
constexpr size_t kMostReadings = 32768;
// For one token. Past it only single bytes get new states, so that no grammar can hold up other requests.
constexpr uint64_t kMostWork = 1'000'000;

uint64_t hash(uint64_t one, uint64_t other) { return (one * 0x9e3779b1 + other) * 0x9e3779b97f4a7c15 >> 32; }

}  // namespace

Matcher::Matcher()
    : rows_(kMostStates << 8),
      state_slots_(2 * kMostStates),
      frame_slots_(2 * kMostFrames),
      frame_places_(kMostFrames),
      visits_(2 * kMostVisits) {
  static_assert(kMostStates * (sizeof(State) + 258 * sizeof(StateId)) + kMostReadings * sizeof(Reading) +
                    kMostFrames * (sizeof(Frame) + 3 * sizeof(uint16_t)) +
                    kMostVisits * (sizeof(Reading) + 2 * sizeof(Visit)) <=
                kBytes);
  states_.reserve(kMostStates);
  readings_.reserve(kMostReadings);
  frames_.reserve(kMostFrames);
  reached_.reserve(kMostVisits);
}

uint16_t Matcher::intern(const Frame& frame) {
  for (size_t slot = hash(hash(frame.edge, frame.count), frame.caller);; ++slot) {
    uint16_t& id = frame_slots_[slot % (2 * kMostFrames)];
    if (id != 0 && frames_[id] != frame) continue;
    if (id != 0) return id;
    is_full_ = is_full_ || frames_.size() == kMostFrames;
    if (is_full_) return 0;
    frames_.push_back(frame);
    return id = frames_.size() - 1;
  }
}

// Of the readings from this one on.
Matcher::StateId Matcher::intern(size_t first_reading, bool is_complete) {
  const std::span<const Reading> own = std::span(readings_).subspan(first_reading);
  if (own.empty() && !is_complete) return kDead;
  size_t slot = own.size();
  for (const Reading& reading : own) slot = hash(hash(slot, reading.node), reading.frame);
  for (;; ++slot) {
    StateId& id = state_slots_[slot % (2 * kMostStates)];
    if (id == kDead) {
      if (states_.size() == kMostStates) return kNoRoom;
      std::fill_n(&rows_[states_.size() << 8], 256, kUnknown);
      states_.push_back(
          {static_cast<uint32_t>(first_reading), static_cast<uint32_t>(own.size()), is_complete});
      return id = states_.size() - 1;
    }
    const State& state = states_[id];
    if (state.is_complete == is_complete &&
        std::ranges::equal(own, std::span(readings_).subspan(state.first_reading, state.reading_count))) {
      readings_.resize(first_reading);
      return id;
    }
  }
}

void Matcher::begin_round() {
  if (++round_ == 0) {
    std::ranges::fill(visits_, Visit{});
    round_ = 1;
  }
  visit_count_ = 0;
  reached_.clear();
}

void Matcher::reach(Node node, uint32_t frame) {
  if (visit_count_ == kMostVisits || !grammar_->is_viable(node, frames_[frame].depth)) return;
  const Reading reading{node, frame};
  for (size_t slot = hash(node, frame);; ++slot) {
    Visit& visit = visits_[slot % (2 * kMostVisits)];
    if (visit.round == round_ && visit.reading == reading) return;
    if (visit.round == round_) continue;
    visit = {reading, round_};
    ++visit_count_;
    return reached_.push_back(reading);
  }
}

void Matcher::go_on_with_call(uint32_t edge_index, uint32_t count, uint16_t caller) {
  const Edge& edge = grammar_->edge(edge_index);
  const uint16_t depth = frames_[caller].depth;
  if (count >= edge.least) reach(edge.to, caller);
  if (count >= edge.most || !grammar_->is_viable(edge.to, depth) ||
      !grammar_->is_viable(edge.rule, depth + 1))
    return;
  // A count that no longer matters stays as it is, and so does the state.
  const uint32_t next_count = edge.most == kUnbounded ? std::min(count + 1, edge.least) : count + 1;
  reach(edge.rule, intern({edge_index, next_count, caller, static_cast<uint16_t>(depth + 1)}));
}

Matcher::StateId Matcher::settle() {
  const size_t first = readings_.size();
  bool is_complete = false;
  while (!reached_.empty() && readings_.size() - first < Position::kMostReadings) {
    const Reading reading = reached_.back();
    reached_.pop_back();
    const Frame frame = frames_[reading.frame];
    if (reading.node == kEnd && reading.frame == 0) is_complete = true;
    if (reading.node == kEnd && reading.frame != 0) go_on_with_call(frame.edge, frame.count, frame.caller);
    bool takes_byte = false;
    for (uint32_t index = grammar_->first_edge(reading.node); index != 0; ++work_) {
      const Edge& edge = grammar_->edge(index);
      if (edge.kind == Edge::Kind::bytes)
        takes_byte = takes_byte || grammar_->is_viable(edge.to, frame.depth);
      if (edge.kind == Edge::Kind::free) reach(edge.to, reading.frame);
      if (edge.kind == Edge::Kind::call) go_on_with_call(index, 0, reading.frame);
      index = edge.sibling;
    }
    if (is_full_ || readings_.size() == kMostReadings) return kNoRoom;
    if (takes_byte) readings_.push_back(reading);
  }
  return intern(first, is_complete);
}

Matcher::StateId Matcher::find_next(StateId state, uint8_t byte) {
  begin_round();
  int low = 0;  // The bytes around it that take the same edges.
  int high = 255;
  const State& from = states_[state];
  for (const Reading& reading : std::span(readings_).subspan(from.first_reading, from.reading_count)) {
    for (uint32_t index = grammar_->first_edge(reading.node); index != 0; ++work_) {
      const Edge& edge = grammar_->edge(index);
      index = edge.sibling;
      if (edge.kind != Edge::Kind::bytes) continue;
      if (edge.low <= byte) low = std::max<int>(low, edge.high < byte ? edge.high + 1 : edge.low);
      if (edge.high >= byte) high = std::min<int>(high, edge.low > byte ? edge.low - 1 : edge.high);
      if (edge.low <= byte && byte <= edge.high) reach(edge.to, reading.frame);
    }
  }
  const StateId to = settle();
  if (to != kNoRoom) std::fill_n(&rows_[(size_t{state} << 8) + low], high - low + 1, to);
  return to;
}

Matcher::StateId Matcher::load(const Position& position) {
  states_.assign(1, {});
  frames_.assign(1, {});
  readings_.clear();
  std::ranges::fill(state_slots_, kDead);
  std::ranges::fill(frame_slots_, 0);
  is_full_ = false;
  if (!position.has_begun) {
    begin_round();
    reach(grammar_->start(), 0);
    const StateId start = settle();
    return start == kNoRoom ? kDead : start;
  }
  // They differ, so each keeps its number.
  for (size_t frame = 1; frame < position.frame_count; ++frame) intern(position.frames[frame]);
  readings_.assign(position.readings, position.readings + position.reading_count);
  return intern(0, position.is_complete);
}

uint16_t Matcher::store_frame(uint16_t frame, Position& position) {
  if (frame == 0 || frame_places_[frame] != 0) return frame_places_[frame];
  Frame copy = frames_[frame];
  copy.caller = store_frame(copy.caller, position);
  position.frames[position.frame_count] = copy;
  return frame_places_[frame] = position.frame_count++;
}

void Matcher::store(StateId state, Position& position) {
  const State& from = states_[state];
  std::fill_n(frame_places_.begin(), frames_.size(), 0);
  position.has_begun = true;
  position.is_complete = from.is_complete;
  position.reading_count = 0;
  position.frame_count = 1;
  for (const Reading& reading : std::span(readings_).subspan(from.first_reading, from.reading_count)) {
    if (position.frame_count + frames_[reading.frame].depth > Position::kMostFrames) continue;
    position.readings[position.reading_count++] = {reading.node, store_frame(reading.frame, position)};
  }
}

size_t Matcher::match_slowly(const Position& position, Trail& trail, size_t matched, size_t size) {
  bool has_restarted = false;
  while (matched < (work_ > kMostWork ? 1 : size)) {
    const StateId state = next(trail.states[matched], trail.bytes[matched]);
    if (state == kDead) break;
    if (state != kNoRoom) {
      trail.states[++matched] = state;
      continue;
    }
    trail.states[0] = load(position);
    matched = 0;
    if (std::exchange(has_restarted, true)) break;
  }
  return matched;
}

std::optional<uint8_t> Matcher::plain_room(StateId state) {
  for (uint8_t count = 0; count < kMostPlainBytes; ++count) {
    const StateId after = next(state, ' ');
    for (uint8_t byte = ' '; byte <= '~'; ++byte) {
      if (after == kNoRoom || (is_plain(byte) && next(state, byte) != after)) return std::nullopt;
    }
    if (after == kDead) return count;
    state = after;
  }
  return kMostPlainBytes;
}

bool Matcher::find_allowed(const Grammar& grammar, const Position& position, const TokenIndex& tokens,
                           std::span<uint64_t> mask) {
  grammar_ = &grammar;
  work_ = 0;
  std::ranges::fill(mask, 0);
  Trail trail{};
  trail.states[0] = load(position);
  if (trail.states[0] == kDead) return false;
  const bool is_complete = states_[trail.states[0]].is_complete;

  // Inside a string, most of the vocabulary is settled by its length alone.
  std::span<const TokenIndex::Entry> entries = tokens.entries;
  if (const std::optional<uint8_t> room = plain_room(trail.states[0])) {
    entries = entries.first(tokens.first_plain);
    for (size_t first = 0; first < tokens.plain_bytes.size(); first += 64) {
      uint64_t bits = 0;
      for (size_t token = std::min(first + 64, tokens.plain_bytes.size()); token-- > first;)
        bits = bits << 1 | (tokens.plain_bytes[token] <= *room ? 1 : 0);
      mask[first / 64] = bits;
    }
  }

  const StateId* const rows = rows_.data();
  size_t matched = 0;  // Of the last token that was tried.
  const uint8_t* ending = tokens.endings.data();
  for (size_t index = 0; index < entries.size(); ++index) {
    const TokenIndex::Block block = tokens.blocks[index / TokenIndex::kBlockEntries];
    if (index % TokenIndex::kBlockEntries == 0 && block.shared_bytes > matched) {
      index += TokenIndex::kBlockEntries - 1;
      ending += block.ending_bytes;
      continue;
    }
    const TokenIndex::Entry entry = entries[index];
    const uint8_t* own = std::exchange(ending, ending + entry.own_bytes);
    if (entry.shared_bytes > matched) continue;  // It shares the byte that failed.
    matched = entry.shared_bytes;
    StateId state = trail.states[matched];
    for (; own != ending; ++own) {
      trail.bytes[matched] = *own;
      state = rows[size_t{state} << 8 | *own];
      if (state == kDead || state == kUnknown) break;
      trail.states[++matched] = state;
    }
    if (state == kDead) continue;
    if (state == kUnknown) {
      const size_t size = size_t{entry.shared_bytes} + entry.own_bytes;
      std::copy(own, ending, &trail.bytes[matched]);
      matched = match_slowly(position, trail, matched, size);
      if (matched < size) continue;
    }
    mask[entry.token / 64] |= uint64_t{1} << entry.token % 64;
  }
  return is_complete;
}

Matcher::Outcome Matcher::advance(const Grammar& grammar, Position& position, std::string_view text) {
  grammar_ = &grammar;
  const StateId start = load(position);
  StateId state = start;
  for (size_t at = 0; at < text.size() && state != kDead && state != kNoRoom; ++at)
    state = next(state, text[at]);
  if (state == kDead || state == kNoRoom) return Outcome::refused;
  if (state == start) return Outcome::stayed;
  store(state, position);
  return Outcome::moved;
}

}  // namespace snug::grammar
