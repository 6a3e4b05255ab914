#include "lib/run/run.hpp"

#include "lib/weights/checksum.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

Setup with_fraction(const Json& holdout) {
  Setup setup = setup_with({{.samples = 40'000, .chunk_samples = 4}});
  setup.config.data.valid = setup.config.data.train;
  setup.valid = setup.train;
  setup.train.holdout = holdout.get<Holdout>();
  setup.valid.holdout = setup.train.holdout;
  setup.valid.holdout->takes_drawn = true;
  return setup;
}

TEST_CASE("a run that was stored with single validation samples resumes with the same ones") {
  const TemporaryDirectory directory;
  const Setup stored = with_fraction({{"drawn", 4000}, {"seed", 1}});
  {
    Run run(directory / "work", stored, /*fresh=*/false);
    WeightsWriter(run.work() / "start.safetensors", {}, {}, Durability::cached).publish();
    run.accept_trial({.weights = "start.safetensors"});
  }
  const Setup surveyed =
      with_fraction({{"drawn", 4000}, {"seed", 1}, {"runs", choose_holdout_runs(4000, 4)}});
  const Run resumed(directory / "work", surveyed, /*fresh=*/false);

  CHECK(stored.valid.stored_number(5) / 10 == 5);
  CHECK(surveyed.valid.stored_number(5) != stored.valid.stored_number(5));
  CHECK(resumed.setup().valid.stored_number(5) == stored.valid.stored_number(5));
  CHECK(resumed.setup().train.stored_number(50) == stored.train.stored_number(50));
}

TEST_CASE("a run whose commits were out of sight at its start does not discard them") {
  const TemporaryDirectory directory;
  const auto pass_trial = [](Run& run) {
    WeightsWriter(run.work() / "start.safetensors", {}, {}, Durability::cached).publish();
    run.accept_trial({.weights = "start.safetensors"});
  };
  const fs::path commit = WorkDir::planned(directory / "work").commit(0);
  {
    Run first(directory / "work", setup_with({{10}}), /*fresh=*/false);
    pass_trial(first);
  }
  fs::rename(commit, directory / "hidden");
  Run second(directory / "work", setup_with({{10}}), /*fresh=*/false);
  fs::rename(directory / "hidden", commit);
  CHECK_THROWS_WITH_AS(pass_trial(second), doctest::Contains("could not be seen at the start"), Error);
  CHECK(fs::exists(commit));
}

}  // namespace
}  // namespace shardtrain
