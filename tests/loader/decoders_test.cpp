#include <atomic>
#include <semaphore>

#include "loader/decoders.hpp"
#include "tests/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("decoders run jobs at the same time") {
  std::array<std::binary_semaphore, 2> has_begun{std::binary_semaphore(0), std::binary_semaphore(0)};
  std::atomic<int> met = 0;
  Decoders decoders(/*threads=*/2, {});
  for (const int own : {0, 1}) {
    decoders.add([&, own](Scratch&) {
      has_begun.at(own).release();
      if (has_begun.at(1 - own).try_acquire_for(std::chrono::seconds(60))) ++met;
    });
  }
  decoders.finish();
  CHECK(met == 2);
}

TEST_CASE("decoders do every job, and let few wait") {
  for (const int threads : {1, 4}) {
    std::atomic<int> done = 0;
    Decoders decoders(threads, {});
    for (int job = 0; job < 1000; ++job) decoders.add([&](Scratch&) { ++done; });
    CHECK(done >= 1000 - 3 * (threads - 1));
    decoders.finish();
    CHECK(done == 1000);
  }
}

TEST_CASE("a job's error reaches the thread that reads") {
  for (const int threads : {1, 4}) {
    const auto read = [&] {
      Decoders decoders(threads, {});
      decoders.add([](Scratch&) { throw Error("bad chunk"); });
      for (int job = 0; job < 100; ++job) decoders.add([](Scratch&) {});
      decoders.finish();
    };
    CHECK_THROWS_WITH_AS(read(), "bad chunk", Error);
  }
}

}  // namespace
}  // namespace shardtrain
