#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <ATen/CPUGeneratorImpl.h>

#include <highfive/highfive.hpp>

#include "lib/loader/survey.hpp"
#include "lib/weights/checksum.hpp"
#include "tests/unit/device/doctest_after_libtorch.hpp"
#include "tests/unit/device/simulated_device.hpp"
#include "tests/unit/support/temporary_directory.hpp"
#include "worker/serve/process_group.hpp"
#include "worker/train/trainer.hpp"

namespace shardtrain {
namespace {

constexpr int64_t batch_size = 4;
constexpr int64_t steps = 140;  // more than the losses that leave the device together
constexpr int64_t sample_values = 6 * 6 * 2;

constexpr std::string_view config_text = R"(
data:
  train: data.h5
  valid: data.h5
  inputs: [{dataset: x, channels: last, transform: log1p, scale: 0.2}]
  targets: [y]
  augment: {flip: true}
model:
  layers: [conv2d: {out: 4, kernel: 3, bias: no}, batch_norm, relu, max_pool: 2, flatten, linear: 3]
train:
  batch_size: 4
  loss: {name: cross_entropy, weight: [1, 2, 1]}
  metrics: [dice]
  clip_grad_norm: 1
)";

Setup make_setup(const TemporaryDirectory& directory, const std::vector<Override>& settings) {
  at::manual_seed(0);
  const at::Tensor x = at::randint(256, {steps * batch_size, 6, 6, 2}, at::kByte);
  const at::Tensor y = at::randint(3, {steps * batch_size}, at::kByte);
  {
    HighFive::File file(directory / "data.h5", HighFive::File::Truncate);
    for (const auto& [name, values] : {std::pair("x", x), std::pair("y", y)}) {
      const std::vector<std::size_t> shape(values.sizes().begin(), values.sizes().end());
      file.createDataSet<std::uint8_t>(name, HighFive::DataSpace(shape))
          .write_raw(values.data_ptr<std::uint8_t>());
    }
  }
  return survey(ConfigFile(directory.write("config.yaml", config_text), settings));
}

/// An epoch of training, and its validation.
struct Epoch {
  Epoch(const Setup& setup, at::Device device, const fs::path& output) {
    ProcessGroup group;
    Trainer trainer(setup, device, group);
    const auto run = [&](TaskKind kind, Split split, const TaskFiles& files) {
      Task task{.kind = kind, .samples = {{split}, {0, steps * batch_size}}};
      if (setup.config.merge.uses_mpi()) task.joint = JointTerms{.seconds = 1e9};
      int first_stalls = 0;
      const auto count_stalls = [&](int64_t done) {
        if (done <= 2 * batch_size) first_stalls = simulated::timeline().stalls;
        stalls[split] = simulated::timeline().stalls - first_stalls;
        return false;
      };
      return trainer.run(task, task.samples, files, {}, count_stalls).tally;
    };
    training = run(TaskKind::train, Split::train, {.output = output});
    host_seed = at::detail::getDefaultCPUGenerator().current_seed();
    validation = run(TaskKind::validate, Split::valid, {.weights = output});
    load_tensors(open_verified(output), {{"0.weight", kernel}, {"1.running_var", variances}});
  }

  std::map<Split, int> stalls;  ///< After the first two steps, up to the last.
  std::uint64_t host_seed = 0;  ///< At the last step of training.
  Tally training;
  Tally validation;
  at::Tensor kernel = at::empty({4, 2, 3, 3});
  at::Tensor variances = at::empty({4});
};

/// Runs on the simulated device, and checks the outcome against the CPU's.
Epoch simulate(const std::vector<Override>& settings, Precision precision = Precision::fp32) {
  const at::Device device = simulated::device();
  const TemporaryDirectory directory;
  Setup setup = make_setup(directory, settings);
  const Epoch expected(setup, at::kCPU, directory / "cpu.safetensors");
  setup.config.train.precision = precision;  // the device has no half-precision kernels, so this only scales
  simulated::timeline().overlapped_uploads = 0;
  simulated::timeline().uploaded_bytes = 0;
  simulated::timeline().misplaced_allocations = 0;
  at::manual_seed(1);
  Epoch epoch(setup, device, directory / "device.safetensors");

  CHECK(simulated::timeline().races == 0);
  CHECK(simulated::timeline().misplaced_allocations == 0);
  CHECK(epoch.host_seed == expected.host_seed);
  CHECK(epoch.kernel.allclose(expected.kernel, /*rtol=*/0, /*atol=*/1e-4));
  CHECK(epoch.variances.allclose(expected.variances, /*rtol=*/0, /*atol=*/1e-4));
  CHECK(epoch.training.samples == steps * batch_size);
  CHECK(epoch.training.loss == doctest::Approx(expected.training.loss));
  CHECK(epoch.validation.scores.at(0).loss == doctest::Approx(expected.validation.scores.at(0).loss));
  CHECK(epoch.validation.scores.at(0).hits == expected.validation.scores.at(0).hits);
  CHECK(epoch.stalls[Split::valid] == 0);
  return epoch;
}

TEST_CASE("on a device, no step waits, and batches arrive in the file's type while the one before trains") {
  std::vector<Override> settings;
  Precision precision = Precision::fp32;
  SUBCASE("Adam") {}
  SUBCASE("damped SGD") { settings = {{"train.optimizer", "{name: sgd, momentum: 0.9, dampening: 0.5}"}}; }
  SUBCASE("loss scaling") { precision = Precision::fp16; }
  CHECK(simulate(settings, precision).stalls.at(Split::train) == 0);

  const simulated::Timeline& timeline = simulated::timeline();
  CHECK(timeline.overlapped_uploads >= 2 * 2 * (steps - 2));
  CHECK(timeline.uploaded_bytes == timeline.overlapped_uploads / 2 * batch_size * (sample_values + 1));
}

TEST_CASE(
    "padded average pooling gets the right gradients from a device whose channels-last kernel is wrong") {
  const at::Tensor images = at::rand({2, 3, 4, 4}).contiguous(at::MemoryFormat::ChannelsLast);
  const auto gradient_on = [&](at::Device device) {
    const at::Tensor input = images.to(device).detach().requires_grad_();
    at::avg_pool2d(input, 2, 1, 1).square().sum().backward();
    return input.grad().cpu();
  };
  REQUIRE_FALSE(gradient_on(simulated::device()).allclose(gradient_on(at::kCPU)));

  simulate(
      {{"model.layers",
        "[conv2d: {out: 4, kernel: 3, bias: no}, batch_norm, avg_pool: {kernel: 2, padding: 1}, flatten, "
        "linear: 3]"}});
}

TEST_CASE("gradients reach MPI only once the device has made them") {
  SUBCASE("through the host") { ::setenv("SHARDTRAIN_MPI_DIRECT", "0", 1); }
  SUBCASE("directly") { ::setenv("SHARDTRAIN_MPI_DIRECT", "1", 1); }
  CHECK(simulate({{"merge.mode", "mpi_gradients"}}).stalls.at(Split::train) >= steps - 3);
}

TEST_CASE("weights are merged over MPI from a device") {
  CHECK(simulate({{"merge.mode", "mpi_weights"}, {"merge.every", "50"}}).stalls.at(Split::train) > 0);
}

}  // namespace
}  // namespace shardtrain
