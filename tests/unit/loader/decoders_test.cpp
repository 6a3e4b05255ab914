#include <atomic>
#include <semaphore>
#include <set>

#include "lib/loader/decoders.hpp"
#include "tests/unit/support/support.hpp"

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

TEST_CASE("large chunks get few helpers, and the largest none") {
  const auto threads_used = [](std::size_t chunk_mebibytes) {
    std::mutex mutex;
    std::set<std::thread::id> threads;
    Decoders decoders(/*threads=*/16, {});
    decoders.expect_chunks_of(chunk_mebibytes << 20);
    for (int job = 0; job < 100; ++job) {
      decoders.add([&](Scratch&) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        const std::scoped_lock lock(mutex);
        threads.insert(std::this_thread::get_id());
      });
    }
    decoders.finish();
    return threads.size();
  };
  CHECK(threads_used(20) <= 3);
  CHECK(threads_used(100) == 1);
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
