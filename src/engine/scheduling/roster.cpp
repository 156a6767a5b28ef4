#include "engine/scheduling/roster.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/speculator.h"

namespace snug {

Roster::Roster(Runner& runner, Speculator* speculator, uint32_t concurrency, bool keeps_last_sequence)
    : runner_(runner), speculator_(speculator), keeps_last_sequence_(keeps_last_sequence) {
  SNUG_CHECK(concurrency == 1 || !keeps_last_sequence);
  while (slots_.size() < concurrency)
    spare_slots_.push_back(&slots_.emplace_back(runner.pools(), runner.plan().context_tokens,
                                                runner.short_tokens(), runner.model().vocabulary_size));
}

void Roster::add(std::span<const std::shared_ptr<Job>> jobs) {
  const auto party = std::make_shared<Entry::Party>(Entry::Party{.turn = ++turns_});
  while (!jobs.empty()) {
    const JobOrder& order = jobs[0]->order();
    const size_t count = order.beams.count;
    const auto search = count > 1 ? std::make_shared<Entry::Search>(jobs.first(count)) : nullptr;
    for (size_t beam = 0; beam < count; ++beam)
      waiting_.push_back({jobs[beam], party, search, beam, order.first_scored});
    jobs = jobs.subspan(count);
  }
}

void Roster::release(Entry& entry) {
  if (entry.slot == nullptr) return;
  if (!keeps_last_sequence_ || runner_.model().has_encoder() ||
      entry.job->progress().ending == Ending::failed || entry.job->is_cancelled()) {
    if (speculator_ != nullptr) speculator_->forget(entry.sequence());
    entry.sequence().clear();
    entry.sequence().set_images({});
  }
  entry.slot->shares = {};
  spare_slots_.push_back(std::exchange(entry.slot, nullptr));
  entry.needs_encoding = false;
  --entry.party->slots;
  if (entry.search) --entry.search->slots;
}

void Roster::drop_ended(const std::function<void(const Job&)>& on_end) {
  for (const Entries* entries : {&running_, &waiting_}) {
    for (const Entry& entry : *entries) {
      if (entry.job->is_cancelled() && !entry.job->has_ended()) entry.job->end(Ending::cancelled);
      if (entry.search && entry.job->has_ended()) entry.search->beams.end_like(*entry.job);
    }
  }
  for (Entries* entries : {&running_, &waiting_}) {
    entries->remove_if([&](Entry& entry) {
      if (!entry.job->has_ended()) return false;
      release(entry);
      learn_answer_length(*entry.job);
      entry.party->turn = ++turns_;
      if (on_end && entry.beam < entry.job->order().beams.results) on_end(*entry.job);
      return true;
    });
  }
}

void Roster::pause(Place entry) {
  release(*entry);
  waiting_.splice(waiting_.begin(), running_, entry);
}

bool Roster::pauses_search(const Entry& entry) const {
  // One that holds most of the slots must be able to give up a few.
  return entry.search && 2 * entry.search->beams.size() <= slots_.size() &&
         entry.search->slots < running_.size();
}

void Roster::pause_with_search(Place entry) {
  ++pauses_;
  if (!pauses_search(*entry)) return pause(entry);
  for (auto other = running_.begin(); other != running_.end();) {
    const auto place = other++;
    if (place->search == entry->search) pause(place);
  }
}

Roster::Place Roster::parked_beside(const Entry& entry) {
  return std::ranges::find_if(
      running_, [&](const Entry& other) { return other.search == entry.search && other.is_parked(); });
}

Roster::Place Roster::least_deserving() {
  const auto slots = [](const Entry& entry) { return entry.party->slots; };
  const auto latest =
      std::prev(std::ranges::max_element(running_.rbegin(), running_.rend(), {}, slots).base());
  const auto parked = parked_beside(*latest);
  return parked != running_.end() ? parked : latest;
}

void Roster::make_room_to_decode() {
  const auto has_room = [](const Entry& entry) {
    if (entry.is_parked()) return true;
    entry.sequence().aim_at(entry.known().size());
    return entry.sequence().make_room(entry.unseen());
  };
  while (!std::ranges::all_of(running_, has_room)) {
    SNUG_CHECK(running_.size() > 1);
    pause_with_search(least_deserving());
  }
}

bool Roster::find_pages(const Entry& entry) {
  Job& job = *entry.job;
  Sequence& sequence = entry.sequence();
  if (job.order().decoder_start && !sequence.restart_for_encoder(job.order().prompt.size())) return false;
  const std::span<const TokenId> reusable = entry.reusable();
  if (!sequence.tokens().empty())
    sequence.roll_back_to(std::ranges::mismatch(reusable, sequence.tokens()).in1 - reusable.begin());
  sequence.aim_at(entry.known().size());
  if (job.made() == 0) job.cached_tokens = sequence.tokens().size();
  sequence.keep_state_near(job.answer_start());
  entry.reuse_pages();
  // Checked first, since pages that are taken and given back no longer serve as a cache. A page is left for
  // each running job, or this one would often be paused again at once.
  const size_t needed = ceil_div(entry.known().size(), kPageTokens) - sequence.tokens().size() / kPageTokens;
  for (const PagePool& pool : runner_.pools()) {
    if (pool.sort() == PagePool::Sort::whole && pool.spacing() == 1 && !running_.empty() &&
        pool.free_count() < needed + (is_for_throughput_ ? kept_pages_ : running_.size()))
      return false;
  }
  return sequence.make_room(entry.unseen());
}

bool Roster::fits_encoder_pass(const Entry& entry) const {
  return entry.is_parked() || encoder_rows_ + entry.encoder_prompt().size() <= runner_.plan().pass_rows;
}

bool Roster::start(Place entry) {
  if (spare_slots_.empty()) return false;
  entry->slot = spare_slots_.back();
  spare_slots_.pop_back();
  ++entry->party->slots;
  if (entry->search) ++entry->search->slots;
  entry->slot->history.clear();
  entry->sequence().set_salt(entry->job->order().cache_salt, entry->job->order().adapter);
  entry->sequence().set_images(entry->job->order().images);
  last_job_ = keeps_last_sequence_ && !entry->job->order().images.empty() ? entry->job : nullptr;
  // A parked beam only keeps a slot ready.
  if (!entry->is_parked()) {
    if (!find_pages(*entry)) {
      SNUG_CHECK(!running_.empty());
      release(*entry);
      entry->party->has_lacked_pages = true;
      return false;
    }
    entry->needs_encoding = !entry->encoder_prompt().empty();
    encoder_rows_ += entry->encoder_prompt().size();
  }
  if (!std::exchange(entry->has_started, true)) entry->job->started_seconds = entry->job->age.seconds();
  running_.splice(running_.end(), waiting_, entry);
  return true;
}

bool Roster::has_search() const {
  return std::ranges::any_of(running_, [](const Entry& entry) { return entry.search != nullptr; });
}

// The beams of searches that are under way. If they cannot all run at once, they take turns.
void Roster::admit_beams() {
  if (!has_search()) return;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    if (!entry->search || entry->search->slots == 0 || !fits_encoder_pass(*entry)) continue;
    if (spare_slots_.empty() && !entry->party->has_lacked_pages) {
      if (const auto other = giving_way_to(*entry); other != running_.end()) pause_with_search(other);
    }
    while (!start(entry) && !entry->is_parked() && parked_beside(*entry) != running_.end())
      pause(parked_beside(*entry));
  }
}

// Beams that take turns in too few slots waste work, so a search waits for others to end, which free many.
size_t Roster::slots_to_start(const Entry& entry) const {
  const bool waits = entry.search && has_search();
  return waits ? std::min(entry.search->beams.size(), slots_.size()) : 1;
}

Roster::Place Roster::giving_way_to(const Entry& entry, size_t slots) {
  if (running_.empty()) return running_.end();
  const auto other = least_deserving();
  // A lone beam comes straight back to a slot that stays empty, so it goes only for a job that will run well.
  if (other->search && !pauses_search(*other) && (entry.search || entry.party->has_lacked_pages))
    return running_.end();
  const size_t missing = slots - std::min(slots, spare_slots_.size());
  const size_t lost = std::max(missing, pauses_search(*other) ? other->search->slots : 1);
  return other->party->slots >= lost + entry.party->slots + slots ? other : running_.end();
}

Roster::Place Roster::next_in_line() {
  const auto comes_before = [&](Place entry, Place other) {
    const auto rank = [](const Entry& one) { return std::pair(one.party->slots, one.party->turn); };
    return other == waiting_.end() || rank(*entry) < rank(*other);
  };
  auto first_job = waiting_.end();
  auto first_search = waiting_.end();
  for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
    if (entry->search && (entry->search->slots > 0 || entry->is_parked())) continue;
    Place& first = entry->search ? first_search : first_job;
    if (comes_before(entry, first)) first = entry;
  }
  auto next = waiting_.end();
  for (const auto entry : {first_job, first_search}) {
    if (entry == waiting_.end() || !comes_before(entry, next)) continue;
    const size_t slots = slots_to_start(*entry);
    if (spare_slots_.size() >= slots || giving_way_to(*entry, slots) != running_.end()) next = entry;
  }
  return next;
}

void Roster::admit() {
  encoder_rows_ = 0;
  admit_beams();
  if (is_for_throughput_) return admit_in_order();
  for (auto entry = next_in_line(); entry != waiting_.end() && fits_encoder_pass(*entry);
       entry = next_in_line()) {
    // One that lacks pages holds up those behind it, or a long prompt might never get in.
    while (!start(entry)) {
      const auto other = giving_way_to(*entry);
      if (other == running_.end()) return;
      pause_with_search(other);
    }
    if (entry->search) admit_beams();
  }
}

void Roster::follow_parents(const Entry::Search& search) {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto entry = next++;
    if (entry->search.get() != &search || entry->is_parked()) continue;
    const auto parent = std::ranges::find_if(running_, [&](const Entry& other) {
      return other.search == entry->search && other.beam == search.beams.parent_of(entry->beam) &&
             other.unseen() == 1;
    });
    if (parent == entry) continue;
    const size_t common = entry->job->answer_start() + search.beams.kept_by(entry->beam);
    entry->slot->history.roll_back_to(common, entry->sequence().tokens(), entry->job->answer_start());
    if (parent == running_.end() || !entry->sequence().follow(parent->sequence(), common)) pause(entry);
  }
}

size_t Roster::advance_searches() {
  size_t tokens = 0;
  const auto is_ready = [](const Entry& entry) { return entry.search && entry.search->beams.can_advance(); };
  for (auto entry = running_.begin(); (entry = std::ranges::find_if(running_, is_ready)) != running_.end();) {
    entry->search->beams.advance();
    tokens += entry->job->order().beams.results;
    if (!entry->job->has_ended()) follow_parents(*entry->search);
  }
  return tokens;
}

}  // namespace snug
