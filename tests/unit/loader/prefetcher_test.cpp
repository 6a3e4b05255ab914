#include <atomic>
#include <semaphore>

#include "lib/loader/prefetcher.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

Prefetcher::Piece piece(int64_t number) { return {{{}, {number, number + 1}}, /*bytes=*/10}; }

/// Stands in for the disk, and records what is read from it and by whom.
struct Disk {
  SampleBuffer operator()(const SampleRange& range, const std::stop_token& /*stop*/) {
    if (range.positions.first == broken) throw Error("bad sector");
    reader = std::this_thread::get_id();
    ++reads;
    read_done.release();
    return {{StoredColumn{}}, 1};
  }
  bool await_read() { return read_done.try_acquire_for(std::chrono::seconds(60)); }

  std::atomic<int> reads = 0;
  std::atomic<int64_t> broken = -1;
  std::atomic<std::thread::id> reader;
  std::counting_semaphore<> read_done{0};
};

TEST_CASE("the reader fills the budget unasked, and goes on as pieces are used") {
  Disk disk;
  {
    Prefetcher prefetcher(std::ref(disk), /*reads_ahead=*/true);
    prefetcher.expect({{piece(0), piece(1), piece(2), piece(3), piece(4), piece(5)}, /*budget_bytes=*/30});
    for (int i = 0; i < 3; ++i) REQUIRE(disk.await_read());
    CHECK(prefetcher.front().first == piece(0).range);
    prefetcher.pop();
    REQUIRE(disk.await_read());
    CHECK_FALSE(disk.read_done.try_acquire_for(std::chrono::milliseconds(50)));
  }
  CHECK(disk.reads == 4);
  CHECK(disk.reader.load() != std::this_thread::get_id());
}

TEST_CASE("a new plan keeps what has been read") {
  Disk disk;
  Prefetcher prefetcher(std::ref(disk), true);
  prefetcher.expect({{piece(0), piece(1)}, /*budget_bytes=*/30});
  for (int i = 0; i < 2; ++i) REQUIRE(disk.await_read());
  prefetcher.expect({{piece(1), piece(7), piece(0)}, /*budget_bytes=*/30});
  for (const int number : {1, 7, 0}) {
    CHECK(prefetcher.front().first == piece(number).range);
    prefetcher.pop();
  }
  CHECK(disk.reads == 3);
}

TEST_CASE("the end of a piece is not read again, but a start that was given up is") {
  Disk disk;
  Prefetcher prefetcher(std::ref(disk), /*reads_ahead=*/false);
  const auto front_when_expecting = [&](Range positions) {
    prefetcher.expect({.pieces = {{.range = {.positions = positions}}}});
    return prefetcher.front().first.positions;
  };
  CHECK(front_when_expecting({0, 3}) == Range{0, 3});
  CHECK(front_when_expecting({1, 3}) == Range{0, 3});
  CHECK(disk.reads == 1);
  CHECK(front_when_expecting({0, 3}) == Range{0, 3});
  CHECK(disk.reads == 2);
}

TEST_CASE("without reading ahead, the caller reads, and only what it asks for") {
  Disk disk;
  Prefetcher prefetcher(std::ref(disk), /*reads_ahead=*/false);
  prefetcher.expect({{piece(0), piece(1)}, /*budget_bytes=*/1});
  prefetcher.front();
  CHECK(disk.reads == 1);
  CHECK(disk.reader.load() == std::this_thread::get_id());
}

TEST_CASE("a reader's error reaches the caller when its piece is due") {
  Disk disk;
  disk.broken = 1;
  Prefetcher prefetcher(std::ref(disk), true);
  prefetcher.expect({{piece(0), piece(1)}, /*budget_bytes=*/30});
  CHECK_NOTHROW(prefetcher.front());
  prefetcher.pop();
  CHECK_THROWS_WITH_AS(prefetcher.front(), "bad sector", Error);
}

}  // namespace
}  // namespace shardtrain
