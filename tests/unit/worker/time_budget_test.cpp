#include "worker/serve/time_budget.hpp"

#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

Task task_of(int64_t samples, TaskKind kind = TaskKind::train) {
  return {.kind = kind, .samples = {{}, {0, samples}}};
}

TEST_CASE("a warned worker takes the tasks that fit, and no others") {
  TimeBudget budget(/*limit=*/std::nullopt, /*warning_lead=*/120);
  budget.record(task_of(1000), /*seconds=*/40);
  CHECK(budget.allows(task_of(1'000'000), /*now=*/5000));

  budget.warn(/*now=*/5000);
  budget.warn(/*now=*/5050);
  CHECK(budget.seconds_left(5050) == 70);
  CHECK(budget.allows(task_of(1000), 5050));
  CHECK_FALSE(budget.allows(task_of(2000), 5050));
  CHECK_FALSE(budget.allows(task_of(2000, TaskKind::validate), 5050));
  CHECK_FALSE(budget.allows_more(5080));
}

TEST_CASE("a known time limit works without a warning") {
  TimeBudget budget(/*limit=*/100, /*warning_lead=*/0);
  budget.record(task_of(10, TaskKind::trial), 50);
  CHECK(budget.allows(task_of(1000), 90));
  budget.record(task_of(1000), 10);
  CHECK(budget.allows(task_of(1000), 80));
  CHECK_FALSE(budget.allows(task_of(1000), 90));
}

TEST_CASE("a worker that is warned before its first task takes none") {
  TimeBudget budget(std::nullopt, 120);
  budget.warn(0);
  CHECK_FALSE(budget.allows(task_of(1), 0));
}

}  // namespace
}  // namespace shardtrain
