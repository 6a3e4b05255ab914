#include "lib/protocol/result.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("a result that release ce6e38e has stored still belongs to its task") {
  const fs::path round = fs::path(SHARDTRAIN_SOURCE_DIR) / "tests/end_to_end/released/work/rounds/00000005";
  const Result result = read_sealed(round / "train-0.1-1-c67750bb-12.result.json");
  CHECK(result.task_id == read_task(round / "train-0.task.json").id());
  CHECK(result.training().end_step == 4);
  CHECK(Json(Json(result).get<Result>()) == Json(result));
}

}  // namespace
}  // namespace shardtrain
