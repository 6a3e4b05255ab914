#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include "worker/serve/process_group.hpp"

namespace shardtrain {

extern "C" std::unique_ptr<ProcessGroup> (*const shardtrain_mpi_entry)();

namespace {

LentBuffer<float> buffer_of(float value) {
  const auto values = std::make_shared<std::vector<float>>(1000, value);
  return {*values, values};
}

TEST_CASE("a buffer outlives its owner until its transfer has ended") {
  const std::unique_ptr<ProcessGroup> group = shardtrain_mpi_entry();
  group->connect(/*copies=*/1);
  std::weak_ptr<const void> received;
  {
    const LentBuffer<float> buffer = buffer_of(0);
    received = buffer.owner;
    group->begin_receive(buffer, /*rank=*/0);
  }
  group->advance();
  REQUIRE(!received.expired());

  auto values = std::static_pointer_cast<const std::vector<float>>(received.lock());
  group->begin_send(buffer_of(7), /*rank=*/0);
  group->finish();
  CHECK(values->back() == 7);
  values.reset();
  CHECK(received.expired());
  group->leave(/*status=*/0);
}

}  // namespace
}  // namespace shardtrain
