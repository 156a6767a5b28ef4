#include "base/thread.h"

#include <semaphore.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace snug {

// Waits for the thread to run, so that whatever its start allocates is done with when start-up ends.
Thread::Thread(std::function<void()> body, size_t stack_bytes) : body_(std::move(body)) {
  struct Launch {
    Thread* thread;
    sem_t has_started;
  } launch{this};
  sem_init(&launch.has_started, 0, 0);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const auto start = [](void* context) -> void* {
    Thread* const thread = static_cast<Launch*>(context)->thread;
    sem_post(&static_cast<Launch*>(context)->has_started);
    try {
      thread->body_();
    } catch (const std::exception& error) {
      // Others may be waiting for its work, so the program cannot go on without it.
      std::fprintf(stderr, "snug: error: a thread failed: %s\n", error.what());
      std::_Exit(1);
    }
    return nullptr;
  };
  const int status = pthread_create(&handle_, &attributes, start, &launch);
  pthread_attr_destroy(&attributes);
  while (status == 0 && sem_wait(&launch.has_started) != 0) {
  }
  sem_destroy(&launch.has_started);
  if (status != 0)
    fail("a thread could not be started: {}. Pass a smaller --threads.", describe_errno(status));
}

Thread::~Thread() { pthread_join(handle_, nullptr); }

}  // namespace snug
