#pragma once

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <string>
#include <utility>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/base/text.hpp"
#include "lib/plan/setup.hpp"
#include "tests/unit/support/temporary_directory.hpp"

namespace shardtrain {

/// A property test. A failure prints the smallest case found, and the RC_PARAMS that repeat it.
template <class Property>
void check_property(const Property& property) {
  const rc::detail::TestResult result = rc::detail::checkTestable(property);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), message.str());
}

/// Within a property: a number from `least` to `most`, both included.
inline int64_t any_from(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

struct FileSize {
  int64_t samples;
  int64_t chunk_samples = 1;
};

/// A regression on files that need not exist, whose samples hold `values` floats and one target.
inline Setup setup_with(const std::vector<FileSize>& files, int64_t values = 3) {
  Setup setup;
  setup.config.data.train = {.inputs = {{.dataset = {"x"}}}, .targets = {{.dataset = {"y"}}}};
  setup.config.model.layers = {{.kind = LayerKind::linear, .out = 1}};
  setup.config.train.loss = {{Loss::mse}};
  setup.train.columns = {{{"x"}, ElementType::f32, {values}}, {{"y"}, ElementType::f32, {}}};
  for (const FileSize& file : files)
    setup.train.files.push_back({"", setup.train.samples(), file.samples, file.chunk_samples});
  return setup;
}

/// Within a property: files of random sizes and chunks, under random data settings.
inline Setup any_setup(int64_t most_files, int64_t most_samples) {
  std::vector<FileSize> files(any_from(1, most_files));
  for (FileSize& file : files) {
    file.samples = any_from(1, any_from(1, most_samples));
    file.chunk_samples = any_from(0, 1) == 0 ? 1 : any_from(1, any_from(1, file.samples));
  }
  Setup setup = setup_with(files);
  Config& config = setup.config;
  config.data.shuffle = any_from(0, 3) > 0;
  config.data.reshard = any_from(0, 1) == 1;
  config.data.prefetch = static_cast<int>(any_from(0, 3));
  if (any_from(0, 3) > 0) config.data.buffer_samples = any_from(1, any_from(1, most_samples));
  config.data.decode_threads = static_cast<int>(any_from(1, 3));
  config.train.shards = static_cast<int>(any_from(1, any_from(1, 40)));
  config.train.batch_size = any_from(1, 50);
  config.train.seed = any_from(0, 1000);
  if (any_from(0, 1) == 1) config.merge.every = any_from(1, 20);
  return setup;
}

}  // namespace shardtrain
