#include "server/http/reply.h"

#include <gtest/gtest.h>

namespace snug::server {
namespace {

Reply wait_for(const bool& has_ended) {
  while (!has_ended) co_yield Reply::Pause::for_engine;
}

Reply answer_after(const bool& has_ended) { co_yield wait_for(has_ended); }

// No more news would come to wake it.
TEST(Reply, DoesNotWaitForTheEngineOnceItsWaitIsOver) {
  bool has_ended = false;
  Reply reply = answer_after(has_ended);
  reply.resume();
  EXPECT_EQ(reply.resume(), Reply::Pause::for_engine);
  has_ended = true;
  while (!reply.is_done()) EXPECT_EQ(reply.resume(), Reply::Pause::for_client);
}

}  // namespace
}  // namespace snug::server
