#include "lib/plan/learning_rate.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("cosine falls from the optimizer's rate to 0") {
  const TrainConfig config{.optimizer = {.lr = 2}, .schedule = {.name = ScheduleName::cosine}};
  CHECK(learning_rate(config, 0, 0) == 2);
  CHECK(learning_rate(config, 50, 0.5) == doctest::Approx(1));
  CHECK(learning_rate(config, 100, 1) == doctest::Approx(0));
}

TEST_CASE("a boundary is the number of batches before the change, and warm-up scales any schedule") {
  const TrainConfig config{
      .schedule = {ScheduleName::piecewise, /*warmup_steps=*/4, {1600, 2400}, {8, 2, 1}}};
  CHECK(learning_rate(config, 0, 0) == 2);
  CHECK(learning_rate(config, 3, 0) == 8);
  CHECK(learning_rate(config, 1599, 0) == 8);
  CHECK(learning_rate(config, 1600, 0) == 2);
  CHECK(learning_rate(config, 2400, 0) == 1);
}

}  // namespace
}  // namespace shardtrain
