// A worker that speaks the real protocol but trains nothing, so that hundreds fit on one machine.
#include <thread>

#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/plan/setup.hpp"
#include "lib/weights/checksum.hpp"
#include "worker/serve/serve_options.hpp"

namespace shardtrain {
namespace {

constexpr Seconds task_time{0.2};

void write_zero_weights(const Setup& setup, const fs::path& path) {
  const std::vector<TensorEntry> tensors = setup.network().tensors();
  WeightsWriter file(path, tensors, {});
  for (const TensorEntry& tensor : tensors) file.append(std::vector<std::byte>(tensor.bytes()));
  file.publish();
}

Result pretend(const WorkDir& work, const Task& task, const std::string& output) {
  const Stopwatch clock;
  std::this_thread::sleep_for(task_time);
  if (task.weights.empty()) write_zero_weights(Setup::from(read_json(work / task.setup)), work / output);
  if (task.kind == TaskKind::train) write_text(work / output, read_text(work / task.weights));
  Result result = Result::of(task);
  result.tally = {.samples = task.samples.positions.size(), .seconds = clock.seconds()};
  if (task.yields_weights()) result.weights = output;
  return result;
}

void stand_in(const Arguments& arguments) {
  po::options_description options("Options");
  const ServeOptions given(options);
  if (!parse_arguments(arguments, "A stand-in for shardtrain-worker --serve.\n", options)) return;
  catch_interrupts();
  const WorkDir work = WorkDir::open(given.work);
  serve(work, given.job, given.job_age, given.terms(),
        [&](const Task& task, const auto& /*upcoming*/, const std::string& output,
            const auto& /*on_progress*/) { return pretend(work, task, output); });
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("stand-in-worker", argc, argv, shardtrain::stand_in);
}
