// The functions that every template can call: Jinja's own, and the two that transformers adds.

#include <array>
#include <ctime>

#include "base/error.h"
#include "base/string_util.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/printing.h"
#include "chat/jinja/unicode.h"

namespace snug::jinja {
namespace {

// The same as in Jinja's sandbox.
constexpr size_t kMostRangeItems = 100'000;

Value range(const Value& /*subject*/, Arguments& arguments) {
  int64_t start = 0;
  int64_t stop = arguments.take("stop").integer();
  if (Value second; arguments.try_take("stop", second)) start = std::exchange(stop, second.integer());
  const int64_t step = arguments.take_integer("step", 1);
  if (step == 0) refuse("the step of range() cannot be zero");
  Values numbers;
  for (int64_t number = start; step > 0 ? number < stop : number > stop;) {
    if (numbers.size() == kMostRangeItems) refuse("range() gives at most {} numbers", kMostRangeItems);
    numbers.emplace_back(number);
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return {std::move(numbers), Kind::range};
}

// The arguments of Python's dict(): a dict or pairs, then names.
Dict take_entries(Arguments& arguments) {
  const Dict named = arguments.take_named();
  const Value source = arguments.take("source", Values());
  source.require_defined();
  Dict entries;
  for (const Value& entry : source.is(Kind::dict) ? source.dict().pairs() : collect(source)) {
    const Values pair = collect(entry);
    if (pair.size() != 2) refuse("a dict is made from pairs, not from {} items", pair.size());
    entries.set(pair[0], pair[1]);
  }
  for (const auto& [name, value] : named.entries()) entries.set(name, value);
  return entries;
}

struct Namespace : Object {
  explicit Namespace(Dict&& initial) : entries(std::move(initial)) {
    for (const Dict::Entry& entry : entries.entries()) check_name(entry.key);
  }

  // The sandbox treats such names as private.
  static void check_name(const Value& name) {
    if (name.kind() == Kind::string && name.text().starts_with('_'))
      refuse("a namespace cannot hold '{}', which starts with an underscore", name.text());
  }

  [[nodiscard]] std::string_view type_name() const override { return "namespace"; }
  Value attribute(std::string_view name) override {
    const Value* const found = entries.find(Value::borrow(name));
    return found != nullptr ? *found : Value();
  }

  Dict entries;
};

class Cycler : public Object {
 public:
  explicit Cycler(Values&& items) : items_(std::move(items)) {
    if (items_.empty()) refuse("cycler() needs at least one item");
  }

  [[nodiscard]] std::string_view type_name() const override { return "cycler"; }
  Value attribute(std::string_view name) override {
    if (name == "current") return items_[position_];
    if (name == "next") return bind_function({"next", next}, this);
    return name == "reset" ? bind_function({"reset", reset}, this) : Value();
  }

 private:
  static Value next(const Value& subject, Arguments& /*arguments*/) {
    auto& self = *static_cast<Cycler*>(subject.object());
    return self.items_[std::exchange(self.position_, (self.position_ + 1) % self.items_.size())];
  }

  static Value reset(const Value& subject, Arguments& /*arguments*/) {
    static_cast<Cycler*>(subject.object())->position_ = 0;
    return Value::none();
  }

  Values items_;
  size_t position_ = 0;
};

class Joiner : public Object {
 public:
  explicit Joiner(Value separator) : separator_(std::move(separator)) {}

  [[nodiscard]] std::string_view type_name() const override { return "joiner"; }
  [[nodiscard]] bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override {
    arguments.finish("joiner");
    return std::exchange(was_called_, true) ? separator_ : Value::borrow("");
  }

 private:
  Value separator_;
  bool was_called_ = false;
};

Value make_dict(const Value& /*subject*/, Arguments& arguments) { return take_entries(arguments); }
Value make_namespace(const Value& /*subject*/, Arguments& arguments) {
  return new Namespace(take_entries(arguments));
}
Value make_cycler(const Value& /*subject*/, Arguments& arguments) {
  return new Cycler(arguments.take_positional());
}

Value make_joiner(const Value& /*subject*/, Arguments& arguments) {
  return new Joiner(arguments.take("sep", Value::borrow(", ")));
}

Value raise_exception(const Value& /*subject*/, Arguments& arguments) {
  constexpr int64_t kMostCharacters = 1000;
  const Value message = to_str(arguments.take("message"));
  // One character at a time, because printable() would cut a long explanation short.
  Cursor characters(message.part(first_characters(message.text(), kMostCharacters)));
  std::string shown;
  for (Value character; characters.next(character);) {
    shown += character.text() == "\n" ? " " : printable(character.text());
  }
  throw Raised{shown};
}

Value strftime_now(const Value& /*subject*/, Arguments& arguments) {
  const Value pattern = arguments.take("format");
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm local{};
  localtime_r(&now.tv_sec, &local);
  Text out;
  for (std::string_view rest = pattern.text(); !rest.empty();) {
    if (!rest.starts_with('%')) {
      out.append_character(take_first(rest));
      continue;
    }
    const size_t letter = std::min(rest.find_first_not_of("-_^#EO0123456789", 1), rest.size());
    const std::string_view code = first_characters(rest, static_cast<int64_t>(letter) + 1);
    rest.remove_prefix(code.size());
    // Python's datetime adds microseconds, and has no time zone to show.
    if (code == "%f") {
      out << fmt::format("{:06}", now.tv_nsec / 1000);
    } else if (code != "%z" && code != "%Z") {
      std::array<char, 128> buffer{};
      const size_t bytes =
          code.size() > 8 ? 0
                          : std::strftime(buffer.data(), buffer.size(), std::string(code).c_str(), &local);
      if (bytes == 0) refuse("the time format '{}' is not supported", printable(code));
      Heap::spend(10);
      out << std::string_view(buffer.data(), bytes);
    }
  }
  return out;
}

constexpr Builtin kGlobals[] = {
    {"cycler", make_cycler},
    {"dict", make_dict},
    {"joiner", make_joiner},
    {"lipsum", nullptr},
    {"namespace", make_namespace},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
};

}  // namespace

std::span<const Builtin> globals() { return kGlobals; }

void set_in_namespace(const Value& holder, const Value& name, const Value& value) {
  auto* const space = dynamic_cast<Namespace*>(holder.object());
  if (space == nullptr) holder.refuse_type("a namespace to set an attribute of");
  Namespace::check_name(name);
  space->entries.set(name, value);
}

}  // namespace snug::jinja
