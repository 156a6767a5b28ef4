#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <utility>

namespace snug::server {

// A coroutine that writes a response a little at a time, and only when the client has taken what came before.
// It yields a Pause, or another Reply to run first.
//
// GCC 12 mishandles braced lists and conditionals inside a co_yield, so name such values first.
class [[nodiscard]] Reply {
 public:
  enum class Pause { for_client, for_engine };

  // NOLINTNEXTLINE(readability-identifier-naming): the language's name.
  struct promise_type {
    Reply get_return_object() { return Reply(Handle::from_promise(*this)); }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Pause reason) {
      pause = reason;
      return {};
    }
    std::suspend_always yield_value(Reply&& reply) {
      inner = std::make_unique<Reply>(std::move(reply));
      pause = Pause::for_client;
      return {};
    }
    static void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }

    Pause pause = Pause::for_client;
    std::unique_ptr<Reply> inner;
    std::exception_ptr failure;
  };

  // One that has nothing more to write.
  Reply() = default;
  Reply(Reply&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Reply& operator=(Reply&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Reply() {
    if (!handle_) return;
    handle_.promise().inner.reset();  // It may refer to this one's variables.
    handle_.destroy();
  }

  [[nodiscard]] bool is_done() const { return !handle_ || handle_.done(); }
  // Throws what the coroutine throws.
  Pause resume() {
    promise_type& promise = handle_.promise();
    if (promise.inner && !promise.inner->is_done()) return promise.inner->resume();
    promise.inner.reset();
    handle_.resume();
    if (promise.failure) std::rethrow_exception(promise.failure);
    // One that has ended waits for nothing, so its caller goes on at once.
    return handle_.done() ? Pause::for_client : promise.pause;
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Reply(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace snug::server
