#include <cmath>
#include <cstring>
#include <fstream>
#include <random>

#include "averager/dense/merge_files.hpp"
#include "lib/base/error.hpp"
#include "lib/weights/host_weights.hpp"
#include "lib/weights/weights.hpp"
#include "tests/unit/support/support.hpp"
#include "worker/serve/program_files.hpp"
#include "worker/serve/task_files.hpp"

namespace shardtrain {
namespace {

using Floats = std::vector<float>;

Floats random_floats(std::size_t count, unsigned seed, float largest = 1) {
  std::minstd_rand random(seed);
  Floats values(count);
  for (float& value : values) value = largest * std::uniform_real_distribution<float>()(random);
  return values;
}

Floats round_trip(Coding coding, const Floats& values, const Floats& base, std::uint32_t seed = 0) {
  std::vector<std::byte> codes(quantized_bytes(coding, {0, std::ssize(values)}).size());
  Floats restored(values.size());
  quantize(coding, std::as_bytes(std::span(values)), std::as_bytes(std::span(base)), seed, codes);
  dequantize(coding, codes, 0, std::as_bytes(std::span(base)), std::as_writable_bytes(std::span(restored)));
  return restored;
}

TEST_CASE("each coding stays within a level of the value, at any magnitude and length") {
  check_property([] {
    const float largest = std::pow(10.0F, static_cast<float>(any_from(-30, 30)));
    const Floats values = random_floats(any_from(1, 200), any_from(1, 999), largest);
    const Floats base = random_floats(values.size(), 1000, largest);
    const Floats changes = round_trip(Coding::change4, values, base);
    const Floats moments = round_trip(Coding::value8, values, base);
    const Floats roots = round_trip(Coding::root8, values, base);
    for (std::size_t i = 0; i < values.size(); ++i) {
      RC_ASSERT(std::abs(changes[i] - values[i]) < largest / 6.9);
      RC_ASSERT(std::abs(moments[i] - values[i]) < largest / 250);
      // A second moment that came back too small would make Adam's next step too long.
      RC_ASSERT(roots[i] >= values[i] * 0.9999F);
      RC_ASSERT(std::pow(roots[i] / largest, 0.25) - std::pow(values[i] / largest, 0.25) < 1.0 / 125);
    }
  });
}

TEST_CASE("a change far below a level survives in the mean, and no change keeps its bits") {
  const Floats base = random_floats(quantized_block, 1);
  Floats values = base;
  values[0] += 1;
  values[1] += 0.01F;
  double sum = 0;
  constexpr int shards = 20'000;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the same draws every time
  for (int shard = 0; shard < shards; ++shard)
    sum += round_trip(Coding::change4, values, base, random())[1] - base[1];
  CHECK(std::abs(sum / shards - 0.01) < 0.001);
  for (const Coding coding : {Coding::change4, Coding::root8}) {
    const Floats restored = round_trip(coding, values, base);
    CHECK(std::equal(restored.begin() + 2, restored.end(), base.begin() + 2));
  }
}

/// A start of 2.4 MB, of which half is frozen.
struct PackedFiles {
  static constexpr std::size_t count = 300'000;

  PackedFiles() {
    write_weights(directory / "start", model(random_floats(count, 2)), {}, {}, Durability::cached);
    start = read("start");
  }

  static HostWeights model(const Floats& trained, unsigned frozen_seed = 1) {
    HostWeights weights;
    for (const auto& [name, values] :
         {std::pair{"frozen", random_floats(count, frozen_seed)}, {"trained", trained}}) {
      const auto owner = std::make_shared<const Floats>(values);
      weights.add({{name, ElementType::f32, {count}}, std::as_bytes(std::span(*owner)), owner});
    }
    return weights;
  }

  [[nodiscard]] HostWeights read(const std::string& name, HostWeights known = {}) const {
    return HostWeights::read(
        PackedFile(directory / name), [](std::string_view) { return true; }, std::move(known));
  }

  void write(const std::string& name, const Floats& trained, const Compression& compression = {0}) const {
    write_weights(directory / name, model(trained), start, compression, Durability::cached);
  }

  TemporaryDirectory directory;
  HostWeights start;
};

TEST_CASE_FIXTURE(PackedFiles, "an unchanged tensor is neither written nor read again") {
  write("next", random_floats(count, 3), {});
  CHECK(fs::file_size(directory / "next") < 4 * count + 1000);
  CHECK(std::ranges::equal(read("next").find("frozen")->bytes, start.find("frozen")->bytes));

  write_weights(directory / "start", model(Floats(count), 7), {}, {}, Durability::cached);
  CHECK(read("next", start).find("frozen")->owner == start.find("frozen")->owner);
  CHECK_THROWS_WITH_AS((void)read("next"), doctest::Contains("no longer the file that a later one builds on"),
                       InputError);
}

TEST_CASE_FIXTURE(PackedFiles, "a tensor is quantized only if it is large enough and finite") {
  Floats trained = random_floats(count, 3);
  const auto coding_with = [&](int64_t least_bytes) {
    write("result", trained, {least_bytes});
    return PackedFile(directory / "result").packing("trained").coding;
  };
  CHECK(coding_with(4 * count) == Coding::change4);
  CHECK_THROWS_WITH_AS((void)read("result"), doctest::Contains("only a merge can read"), InputError);
  CHECK(coding_with(4 * count + 1) == Coding::plain);
  trained[5] = -INFINITY;
  CHECK(coding_with(0) == Coding::plain);
}

TEST_CASE_FIXTURE(PackedFiles, "a tensor that no mean will smooth is not quantized") {
  for (const std::string& key : {buffers_key, unmerged_key}) {
    HostWeights weights = model(random_floats(count, 3));
    weights.metadata[key] = R"(["trained"])";
    write_weights(directory / "result", weights, start, {0}, Durability::cached);
    CHECK(PackedFile(directory / "result").packing("trained").coding == Coding::plain);
  }
}

TEST_CASE_FIXTURE(PackedFiles,
                  "a plain first input of no weight does not lend its header to a packed merge") {
  write("packed", random_floats(count, 3), {});
  merge_files(
      {.inputs = {"start", "packed"}, .samples = {0, 1}, .output = "merged", .refers_to_unchanged = true},
      directory.path());
  CHECK(std::ranges::equal(read("merged").find("trained")->bytes, read("packed").find("trained")->bytes));
}

TEST_CASE_FIXTURE(PackedFiles,
                  "a script keeps the partial result that its worker read, whoever replaces the file") {
  const TaskFiles files{.partial = directory / "partial"};
  const auto save = [&](const std::string& step) {
    HostWeights state;
    state.metadata["step"] = step;
    files.save_partial({}, state, {});
  };
  save("1");
  const PartialResult partial = files.read_partial({}).value();
  save("2");
  ProgramFiles shown;
  CHECK(TensorFile(shown.show(partial.weights)).metadata().at("step") == "1");
}

TEST_CASE_FIXTURE(PackedFiles, "results that are summed as they arrive give the bytes of one merge") {
  MergeRequest request{.output = "whole",
                       .outer = {.orthogonalize = true},
                       .shards = 20,
                       .start = "start",
                       .outer_state_out = "state",
                       .refers_to_unchanged = true};
  for (unsigned shard = 0; shard < 20; ++shard) {
    write(request.inputs.emplace_back(std::to_string(shard)), random_floats(count, 10 + shard),
          shard == 2 ? Compression{} : Compression{0});
    request.samples.push_back(shard + 1);
  }
  merge_files(request, directory.path());
  CHECK(PackedFile(directory / "whole").packing("frozen").coding == Coding::same);

  for (const int64_t memory : {0, 2'000'000, 100'000'000}) {
    EarlySums early{.sums = StoredSums(memory)};
    for (const std::size_t arrived : {1, 2, 9, 12, 17, 19}) {
      const MergeRequest so_far = request.with_first_inputs(arrived);
      early.open_inputs(so_far, directory.path());
      early.fold(so_far, [&] { return arrived < 19; });  // The last pass is broken off.
    }
    request.output = "early";
    merge_files(request, directory.path(), [] {}, std::move(early));
    CHECK((read_text(directory / "early") == read_text(directory / "whole")));
  }
}

TEST_CASE_FIXTURE(PackedFiles,
                  "an unchanged tensor is left out of a merge once its stored velocity is zero") {
  write("result", random_floats(count, 3), {});
  for (const float last_velocity : {0.0F, 1.0F}) {
    const auto velocity = std::make_shared<Floats>(count);
    velocity->back() = last_velocity;
    HostWeights state;
    for (const char* name : {"frozen", "trained"})
      state.add({{name, ElementType::f32, {count}}, std::as_bytes(std::span(*velocity)), velocity});
    state.metadata = {{"shardtrain.merges", "3"}, {"shardtrain.shards", "2"}};
    write_weights(directory / "state", state, {}, {}, Durability::cached);

    for (const std::string output : {"plain", "packed"}) {
      merge_files({.inputs = {"result", "result"},
                   .samples = {1, 1},
                   .output = output,
                   .shards = 2,
                   .start = "start",
                   .outer_state_in = "state",
                   .outer_state_out = "next state",
                   .refers_to_unchanged = output == "packed"},
                  directory.path());
    }
    const bool is_left_out = last_velocity == 0;
    CHECK((PackedFile(directory / "packed").packing("frozen").coding == Coding::same) == is_left_out);
    CHECK((TensorFile(directory / "next state").find("frozen") == nullptr) == is_left_out);
    for (const char* name : {"frozen", "trained"})
      CHECK(std::ranges::equal(read("packed").find(name)->bytes, read("plain").find(name)->bytes));
  }
}

TEST_CASE("a state with one checksum is read once to find its zero velocities, and is verified") {
  const TemporaryDirectory directory;
  const auto zeros = std::make_shared<const Floats>(10'000);
  HostWeights state;
  std::set<std::string> names;
  for (int i = 0; i < 50; ++i)
    state.add({{*names.insert(std::to_string(i)).first, ElementType::f32, {10'000}},
               std::as_bytes(std::span(*zeros)),
               zeros});
  state.metadata = {{"shardtrain.merges", "3"}, {"shardtrain.shards", "2"}};
  write_weights(directory / "state", state, {}, {}, Durability::cached, Checksum::whole);
  const auto moving_in = [&](const fs::path& file) {
    return OuterState(file, state.entries().tensors(), 2, "", /*caller_verifies=*/true).moving(names);
  };
  const auto bytes_read = [] {
    std::string key;
    int64_t bytes = 0;
    std::ifstream("/proc/self/io") >> key >> bytes;
    return bytes;
  };
  const int64_t before = bytes_read();
  CHECK(moving_in(directory / "state").empty());
  CHECK((bytes_read() - before) / 1'000'000 == 2);

  std::string damaged = read_text(directory / "state");
  damaged.back() = 1;
  CHECK_THROWS_AS(moving_in(directory.write("damaged", damaged)), InputError);
}

TEST_CASE("an exact result does not keep its start from being pruned for a small share of it") {
  const TemporaryDirectory directory;
  for (const int64_t trained : {4'000'000, 5'000'000}) {
    const auto model = [&](float value) {
      HostWeights weights;
      for (const auto& [name, values] :
           {std::pair{"mask", Floats(300'000, 1)}, {"trained", Floats(trained, value)}}) {
        const auto owner = std::make_shared<const Floats>(values);
        weights.add(
            {{name, ElementType::f32, {std::ssize(values)}}, std::as_bytes(std::span(*owner)), owner});
      }
      return weights;
    };
    write_weights(directory / "start", model(1), {}, {}, Durability::cached);
    const HostWeights start =
        HostWeights::read(PackedFile(directory / "start"), [](auto) { return true; }, {});
    write_weights(directory / "result", model(2), start, {}, Durability::cached);
    CHECK(PackedFile(directory / "result").is_plain() == (trained == 5'000'000));
  }
}

TEST_CASE("a large file's damage is found by whoever reads the damaged piece") {
  const TemporaryDirectory directory;
  const auto values = std::make_shared<const Floats>(random_floats(1 << 20, 1));
  HostWeights weights;
  for (const char* name : {"first", "second"})
    weights.add({{name, ElementType::f32, {1 << 20}}, std::as_bytes(std::span(*values)), values});
  write_weights(directory / "file", weights, {}, {}, Durability::cached);
  const std::string intact = read_text(directory / "file");
  const auto read_first = [&](std::size_t damaged) {
    std::string bytes = intact;
    bytes[damaged] ^= 1;
    const fs::path path = directory.write("damaged", bytes);
    CHECK_THROWS_AS((void)open_verified(path), InputError);
    (void)HostWeights::read(PackedFile(path), [](std::string_view name) { return name == "first"; }, {});
  };
  CHECK_NOTHROW(read_first(intact.size() - 1));
  CHECK_THROWS_AS(read_first(intact.size() - (4 << 20) - 1), InputError);
  CHECK_THROWS_AS(read_first(intact.find("second")), InputError);
}

}  // namespace
}  // namespace shardtrain
