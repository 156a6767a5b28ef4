#include "checkpoint/pytorch/pickle.h"

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/reading_room.h"

namespace snug::pytorch {
namespace {

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr uint64_t kNewestProtocol = 5;
constexpr size_t kMostGlobalBytes = 512;
constexpr size_t kMostIntegerBytes = 7;  // What a Value holds.

// Named as in Python's pickletools.
// clang-format off
enum Opcode : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kNone = 'N', kBinFloat = 'G',
  kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kLong1 = 0x8a, kLong4 = 0x8b, kNewTrue = 0x88, kNewFalse = 0x89,
  kBinString = 'T', kShortBinString = 'U', kBinUnicode = 'X', kShortBinUnicode = 0x8c, kBinUnicode8 = 0x8d,
  kBinBytes = 'B', kShortBinBytes = 'C', kBinBytes8 = 0x8e, kByteArray8 = 0x96,
  kEmptyTuple = ')', kTuple = 't', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87,
  kEmptyList = ']', kAppend = 'a', kAppends = 'e', kEmptyDict = '}', kSetItem = 's', kSetItems = 'u',
  kEmptySet = 0x8f, kAddItems = 0x90, kFrozenSet = 0x91,
  kBinGet = 'h', kLongBinGet = 'j', kBinPut = 'q', kLongBinPut = 'r', kMemoize = 0x94,
  kGlobal = 'c', kInst = 'i', kStackGlobal = 0x93, kReduce = 'R', kBuild = 'b', kBinPersId = 'Q',
  kProto = 0x80, kFrame = 0x95,
};
// clang-format on

}  // namespace

// The stack machine that a pickle is a program for.
class Pickle::Machine {
 public:
  Machine(Pickle& pickle, ByteStream& stream, const std::string& path, bool (*is_allowed)(std::string_view))
      : pickle_(pickle),
        stream_(stream),
        path_(path),
        is_allowed_(is_allowed),
        end_bytes_(stream.position_bytes() + kMostBytes) {}

  Value run() {
    for (uint64_t opcode = number(1); opcode != kStop; opcode = number(1)) step(static_cast<Opcode>(opcode));
    return pop();
  }

 private:
  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case kProto: return check(number(1) <= kNewestProtocol, "its pickle is of an unknown protocol");
      case kFrame: return skip(8);
      case kMark: return mark();
      case kPop: pop(); return;
      case kPopMark: pop_to_mark(); return;

      case kNone: return push({Kind::none, 0});
      case kNewTrue: return push({Kind::integer, 1});
      case kNewFalse: return push({Kind::integer, 0});
      case kBinInt1: return push({Kind::integer, static_cast<int64_t>(number(1))});
      case kBinInt2: return push({Kind::integer, static_cast<int64_t>(number(2))});
      case kBinInt: return push_signed(read(4));
      case kLong1: return push_signed(read(number(1)));
      case kLong4: return push_signed(read(number(4)));
      case kShortBinString: case kShortBinUnicode: return push_text(Kind::text, read(number(1)));
      case kBinString: case kBinUnicode: return push_text(Kind::text, read(number(4)));
      case kBinUnicode8: return push_text(Kind::text, read(number(8)));
      case kBinFloat: return push_other(8);
      case kShortBinBytes: return push_other(number(1));
      case kBinBytes: return push_other(number(4));
      case kBinBytes8: case kByteArray8: return push_other(number(8));

      case kEmptyTuple: return push_container(Kind::tuple, {});
      case kTuple1: return push_container(Kind::tuple, pop_last(1));
      case kTuple2: return push_container(Kind::tuple, pop_last(2));
      case kTuple3: return push_container(Kind::tuple, pop_last(3));
      case kTuple: return push_container(Kind::tuple, pop_to_mark());
      case kEmptyList: return push_container(Kind::list, {});
      case kAppend: return extend(Kind::list, pop_last(1));
      case kAppends: return extend(Kind::list, pop_to_mark());
      case kEmptyDict: return push_container(Kind::dict, {});
      case kSetItem: return extend(Kind::dict, pop_last(2));
      case kSetItems: return extend(Kind::dict, pop_to_mark());
      case kEmptySet: return push_other(0);
      case kAddItems: pop_to_mark(); return;
      case kFrozenSet: pop_to_mark(); return push_other(0);

      case kBinPut: return remember(number(1));
      case kLongBinPut: return remember(number(4));
      case kMemoize: return remember(memo_.size());
      case kBinGet: return recall(number(1));
      case kLongBinGet: return recall(number(4));

      case kGlobal: return push_global(read_global());
      case kStackGlobal: return push_global(pop_global());
      case kReduce: return record_call();
      case kBinPersId: return record_persistent_id();
      // Sets attributes: a state dict's _metadata.
      case kBuild: pop(); return check(top().kind == Kind::dict, "its pickle sets attributes of no dict");
      case kInst: refuse_global(read_global());
      default: break;
    }
    // clang-format on
    refuse_damaged(path_, fmt::format("its pickle has an instruction (0x{:02x}) that tensors do not need",
                                      static_cast<unsigned>(opcode)));
  }

  void check(bool condition, std::string_view cause) const {
    if (!condition) refuse_damaged(path_, cause);
  }

  [[noreturn]] void refuse_excess(std::string_view limit) const {
    refuse(
        "{}: its pickle is damaged, or beyond the limit of {}. Save the model in shards or as safetensors.",
        path_, limit);
  }

  [[noreturn]] void refuse_global(std::string_view name) const {
    refuse(
        "{}: its pickle calls for '{}', which is not a tensor or a plain container, and snug never runs code "
        "from a checkpoint. If you trust the file, load it in Python and save it with save_pretrained().",
        path_, printable(name));
  }

  void charge(uint64_t bytes) {
    memory_bytes_ += bytes;
    if (memory_bytes_ > kMostMemoryBytes) refuse_excess(format_byte_size(kMostMemoryBytes) + " of items");
    ask_reading_room(2 * memory_bytes_, path_);
  }

  void check_size(uint64_t more_bytes) const {
    if (more_bytes > end_bytes_ - stream_.position_bytes()) refuse_excess(format_byte_size(kMostBytes));
  }

  void skip(uint64_t bytes) {
    check_size(bytes);
    if (!stream_.skip(bytes)) refuse_truncated(path_);
  }

  std::string read(uint64_t bytes) {
    check_size(bytes);
    std::string content = stream_.read(bytes);
    if (content.size() < bytes) refuse_truncated(path_);
    return content;
  }

  uint64_t number(size_t bytes) { return from_little_endian(read(bytes)); }

  // Two lines: a module, and a name in it.
  std::string read_global() {
    std::string name;
    for (int lines = 0; lines < 2;) {
      check(name.size() < kMostGlobalBytes, "its pickle has a name without an end");
      name += read(1);
      if (name.back() == '\n' && ++lines == 1) name.back() = '.';
    }
    name.pop_back();
    return name;
  }

  std::string pop_global() {
    const std::vector<Value> parts = pop_last(2);
    return fmt::format("{}.{}", pickle_.text(parts[0]), pickle_.text(parts[1]));
  }

  void mark() {
    if (marks_.size() == kMostDepth) refuse_excess(fmt::format("{} levels of nesting", kMostDepth));
    marks_.push_back(stack_.size());
  }

  // What lies below the last mark is out of reach.
  void require_items(size_t count) const {
    check(stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count, "its pickle lacks an operand");
  }

  [[nodiscard]] Value top() const {
    require_items(1);
    return stack_.back();
  }

  Value pop() { return pop_last(1)[0]; }

  std::vector<Value> pop_last(size_t count) {
    require_items(count);
    std::vector<Value> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Value> pop_to_mark() {
    check(!marks_.empty(), "its pickle lacks a mark");
    std::vector<Value> items = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  // The charge also covers the value's place in whichever container takes it off the stack.
  void push(Value value) {
    charge(sizeof(Value));
    stack_.push_back(value);
  }

  void push_other(uint64_t skipped_bytes) {
    skip(skipped_bytes);
    push({Kind::other, 0});
  }

  void push_signed(std::string bytes) {
    if (bytes.size() > kMostIntegerBytes) return push_text(Kind::big_integer, std::move(bytes));
    bytes.resize(8, !bytes.empty() && uint8_t(bytes.back()) >= 0x80 ? '\xff' : '\0');
    push({Kind::integer, static_cast<int64_t>(from_little_endian(bytes))});
  }

  void push_text(Kind kind, std::string text) {
    charge(sizeof(std::string) + text.size());
    push({kind, std::ssize(pickle_.texts_)});
    pickle_.texts_.push_back(std::move(text));
  }

  void push_global(std::string name) {
    if (name != kOrderedDict && !is_allowed_(name)) refuse_global(name);
    push_text(Kind::global, std::move(name));
  }

  void push_container(Kind kind, std::vector<Value> items) {
    constexpr uint64_t kAllocationBytes = 16;
    charge(sizeof(std::vector<Value>) + kAllocationBytes);
    push({kind, std::ssize(pickle_.containers_)});
    pickle_.containers_.push_back(std::move(items));
  }

  void extend(Kind kind, const std::vector<Value>& items) {
    check(top().kind == kind && (kind != Kind::dict || items.size() % 2 == 0),
          "its pickle adds to something that is no list or dict");
    std::vector<Value>& container = pickle_.containers_[top().number];
    container.insert(container.end(), items.begin(), items.end());
  }

  void remember(uint64_t index) {
    if (index >= kMostMemoEntries) refuse_excess(fmt::format("{} memo entries", kMostMemoEntries));
    if (index >= memo_.size()) {
      charge((index + 1 - memo_.size()) * sizeof(Value));
      memo_.resize(index + 1);
    }
    memo_[index] = top();
  }

  void recall(uint64_t index) {
    check(index < memo_.size() && memo_[index].kind != Kind::unset,
          "its pickle uses a value before making it");
    push(memo_[index]);
  }

  void record_call() {
    const std::vector<Value> call = pop_last(2);
    check(call[0].kind == Kind::global && call[1].kind == Kind::tuple, "its pickle has a malformed call");
    if (pickle_.text(call[0]) != kOrderedDict) return push_container(Kind::call, call);
    // Python 3 fills the dict afterwards; Python 2 passes a list of pairs.
    std::vector<Value> items;
    if (const std::span<const Value> arguments = pickle_.items(call[1]); !arguments.empty()) {
      for (const Value pair : pickle_.items(arguments[0])) {
        const std::span<const Value> both = pickle_.items(pair);
        check(both.size() == 2, "its pickle has a malformed dict");
        charge(both.size_bytes());
        items.insert(items.end(), both.begin(), both.end());
      }
    }
    push_container(Kind::dict, std::move(items));
  }

  void record_persistent_id() {
    const Value id = pop();
    check(id.kind == Kind::tuple, "its pickle has a malformed storage");
    push({Kind::persistent_id, id.number});
    charge(sizeof(Value));
    pickle_.persistent_ids_.push_back(top());
  }

  Pickle& pickle_;
  ByteStream& stream_;
  const std::string& path_;
  bool (*is_allowed_)(std::string_view);
  uint64_t end_bytes_;
  uint64_t memory_bytes_ = 0;
  std::deque<Value> stack_, memo_;
  std::vector<size_t> marks_;
};

Pickle::Pickle(ByteStream& stream, const std::string& path, bool (*is_allowed)(std::string_view global)) {
  root_ = Machine(*this, stream, path, is_allowed).run();
}

std::string_view Pickle::text(Value value) const {
  if (value.kind < Kind::big_integer || value.kind > Kind::global) return {};
  return texts_[value.number];
}

std::span<const Pickle::Value> Pickle::items(Value value) const {
  if (value.kind < Kind::tuple || value.kind > Kind::persistent_id) return {};
  return containers_[value.number];
}

Pickle::Value Pickle::find(Value dict, std::string_view key) const {
  if (dict.kind != Kind::dict) return {};
  const std::span<const Value> pairs = items(dict);
  for (size_t end = pairs.size(); end > 0; end -= 2) {
    if (text(pairs[end - 2]) == key) return pairs[end - 1];
  }
  return {};
}

void refuse_damaged(std::string_view path, std::string_view cause) {
  refuse("{}: the PyTorch file is damaged: {}. Download the file again.", path, cause);
}

void refuse_truncated(std::string_view path) {
  refuse("{}: the PyTorch file is truncated or damaged. It may be an unfinished download; download it again.",
         path);
}

}  // namespace snug::pytorch
