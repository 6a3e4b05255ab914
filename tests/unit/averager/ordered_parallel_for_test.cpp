#include "averager/dense/ordered_parallel_for.hpp"

#include <algorithm>
#include <thread>

#include "lib/base/error.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("items pass a station in their order, however long they take to reach it") {
  OrderedParallelFor parallel(/*threads=*/4, /*stations=*/1);
  std::vector<int64_t> passed;
  parallel.run(200, [&](int /*thread*/, int64_t item) {
    if (item % 7 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    parallel.pass(0, item, [&] { passed.push_back(item); });
  });
  CHECK(passed.size() == 200);
  CHECK(std::ranges::is_sorted(passed));
}

TEST_CASE("a failure stops the threads that wait for its item") {
  OrderedParallelFor parallel(/*threads=*/4, /*stations=*/1);
  int64_t last = 0;
  const auto work = [&](int /*thread*/, int64_t item) {
    if (item == 50) throw Error("item 50");
    parallel.pass(0, item, [&] { last = item; });
  };
  CHECK_THROWS_WITH_AS(parallel.run(200, work), "item 50", Error);
  CHECK(last < 50);
}

}  // namespace
}  // namespace shardtrain
