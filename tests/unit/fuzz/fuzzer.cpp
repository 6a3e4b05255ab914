// libFuzzer's entry points. scripts/fuzz builds and runs this.
#include <cstdint>
#include <cstdlib>
#include <format>

#include "lib/base/error.hpp"
#include "lib/base/files.hpp"
#include "tests/unit/fuzz/targets.hpp"

namespace {

/// Chosen by SHARDTRAIN_FUZZ_CORPUS, a directory with the target's name, into which this writes the seeds.
shardtrain::FuzzTarget prepare_target() {
  const char* corpus = std::getenv("SHARDTRAIN_FUZZ_CORPUS");
  if (corpus == nullptr) throw shardtrain::Error("run this through scripts/fuzz");
  const shardtrain::FuzzTarget target =
      shardtrain::fuzz_targets().at(shardtrain::fs::path(corpus).filename());
  for (std::size_t i = 0; i < target.seeds.size(); ++i)
    shardtrain::write_text(std::format("{}/seed-{}", corpus, i), target.seeds[i]);
  return target;
}

const shardtrain::FuzzTarget& target() {
  static const shardtrain::FuzzTarget chosen = prepare_target();
  return chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  target();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  target().parse({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
