#include "orchestrator/pool/split_merge.hpp"

#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

constexpr int64_t gibibyte = int64_t{1} << 30;

TEST_CASE("unless told otherwise, only a large merge on several hosts is split") {
  Config config;
  CHECK(count_merge_parts(config, 64 * gibibyte, 8) == 1);
  config.launch.launcher = "slurm";
  CHECK(count_merge_parts(config, 64 * gibibyte, 8) == 8);
  CHECK(count_merge_parts(config, 64 * gibibyte, 500) == 64);
  CHECK(count_merge_parts(config, 64 * gibibyte, 3) == 1);
  CHECK(count_merge_parts(config, 2 * gibibyte, 8) == 1);

  config.merge.split_above = 1024;
  CHECK(count_merge_parts(config, 2 * gibibyte, 2) == 2);
  CHECK(count_merge_parts(config, 2 * gibibyte, 0) == 1);
  CHECK(count_merge_parts(config, gibibyte, 2) == 1);
}

}  // namespace
}  // namespace shardtrain
