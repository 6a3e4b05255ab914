// Takes all the training batches of a config from a worker's feed, and does nothing with them.
#include "lib/loader/feed.hpp"
#include "lib/loader/survey.hpp"
#include "lib/run/run_options.hpp"

namespace shardtrain {
namespace {

void read_epochs(const Arguments& arguments) {
  po::options_description options("Options", 110);
  RunOptions given(options);
  if (!parse_arguments(arguments, "Reads the training data of a config, as one shard.\n", options)) return;
  Setup setup = survey(given.read_config());
  setup.outputs = {setup.network().output()};
  const Batches batches(setup.train.samples(), setup.config.train.batch_size);
  Feed feed(setup);
  for (int epoch = 0; epoch < setup.config.train.epochs; ++epoch) {
    feed.begin({{.epoch = epoch}, {0, setup.train.samples()}}, {});
    for (int64_t step = 0; step < batches.count(); ++step) feed.next(batches.size(step));
    feed.end();
  }
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("read-epochs", argc, argv, shardtrain::read_epochs);
}
