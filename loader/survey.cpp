#include "loader/survey.hpp"

#include <glob.h>

#include <algorithm>
#include <cstring>
#include <regex>
#include <set>

#include "common/host.hpp"
#include "common/model_fit.hpp"
#include "common/text.hpp"
#include "loader/hdf5_file.hpp"
#include "loader/read_plan.hpp"

namespace shardtrain {
namespace {

/// The files that one name or glob stands for, in natural order.
std::vector<std::string> expand(const ConfigFile& file, const std::string& typed, const ConfigNode& place) {
  const auto [directory, pattern] = file.split_path(typed);
  const fs::path literal = directory / pattern;
  if (std::error_code unreadable; fs::exists(literal, unreadable)) return {literal};

  // Only the part that the user typed is a pattern.
  const fs::path escaped = std::regex_replace(directory.string(), std::regex(R"([\\*?[\]{}])"), R"(\$&)");
  glob_t matches{};
  ::glob((escaped / pattern).c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  ::globfree(&matches);
  if (paths.empty()) place.fail("no file matches {}", quote(literal.lexically_normal().string()));
  std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
    return ::strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

std::vector<std::string> find_files(const ConfigFile& file, const SplitConfig& split,
                                    const ConfigNode& place) {
  std::vector<std::string> paths;
  std::set<fs::path> seen;
  for (const std::string& typed : split.files) {
    for (const fs::path path : expand(file, typed, place)) {
      if (fs::is_directory(path))
        place.fail("{} is a directory; expected files, as in {}", path.string(), (path / "*.h5").string());
      // The file's own name stays: HDF5 looks for linked files beside it.
      paths.push_back(fs::canonical(path.parent_path()) / path.filename());
      if (!seen.insert(fs::weakly_canonical(path)).second) place.fail("{} is listed twice", paths.back());
    }
  }
  return paths;
}

/// Files may store a dataset in different types, but not in different shapes.
void reconcile(StoredColumn& column, const Hdf5Dataset& found, const std::string& first_file) {
  if (found.column().shape != column.shape) {
    throw InputError("{} has samples of shape {}, but {} in {}", found.label(),
                     describe(found.column().shape), describe(column.shape), first_file);
  }
  if (found.column().type != column.type) column.type = ElementType::f64;
}

class Indexer {
 public:
  Indexer(const ConfigFile& file, const SplitConfig& split, const std::string& key) : place_(&file.at(key)) {
    for (const auto& [role, columns] : {std::pair{"inputs", &split.inputs}, {"targets", &split.targets}}) {
      for (std::size_t i = 0; i < columns->size(); ++i) {
        wanted_.push_back({(*columns)[i].dataset, &file.column(key, role, i)});
      }
    }
  }

  void add(const std::string& path) {
    const ConfigNode* blamed = place_;
    try {
      const Hdf5File hdf5(path);
      std::vector<Hdf5Dataset> datasets;
      for (const Wanted& wanted : wanted_) {
        blamed = wanted.place;
        datasets.push_back(hdf5.dataset(wanted.dataset));
      }
      blamed = place_;
      add_datasets(path, datasets);
    } catch (const std::exception& error) {
      blamed->fail("{}", error.what());
    }
  }

  DataIndex finish() {
    if (index_.samples() == 0) place_->fail("the files hold no samples");
    return std::move(index_);
  }

 private:
  struct Wanted {
    std::string dataset;
    const ConfigNode* place;
  };

  void add_datasets(const std::string& path, const std::vector<Hdf5Dataset>& datasets) {
    const Hdf5Dataset& lead = datasets.front();
    for (const Hdf5Dataset& dataset : datasets) {
      if (dataset.rows() != lead.rows()) {
        throw InputError("{} has {}, but {} has {}; the first axis must count samples", dataset.label(),
                         counted(dataset.rows(), "row"), quote(lead.column().dataset),
                         with_commas(lead.rows()));
      }
    }
    if (lead.rows() == 0) return;
    for (std::size_t i = 0; i < datasets.size(); ++i) {
      const StoredColumn& column = datasets[i].column();
      if (column.sample_bytes() == 0)
        throw InputError("{} has empty samples, of shape {}", datasets[i].label(), describe(column.shape));
      if (index_.files.empty()) {
        index_.columns.push_back(column);
      } else {
        reconcile(index_.columns[i], datasets[i], index_.files.front().path);
      }
    }
    const auto bulkiest = std::ranges::max_element(
        datasets, {}, [](const Hdf5Dataset& d) { return d.column().sample_bytes(); });
    (void)Json(path).dump();  // the index is stored as JSON, so a name that is not UTF-8 throws now
    index_.files.push_back(
        {path, index_.samples(), lead.rows(), std::min(bulkiest->chunk_rows(), lead.rows())});
  }

  const ConfigNode* place_;
  std::vector<Wanted> wanted_;
  DataIndex index_;
};

DataIndex index_split(const ConfigFile& file, const SplitConfig& split, const std::string& key) {
  Indexer indexer(file, split, key);
  for (const std::string& path : find_files(file, split, file.at(key))) indexer.add(path);
  return indexer.finish();
}

std::vector<std::string> doubts_about(const CosmoFlowClaims& claims, const Setup& setup) {
  std::vector<std::string> doubts = claims.likely_typos;
  for (const IndexedFile& file : setup.train.files) {
    if (claims.samples_per_file.value_or(file.samples) == file.samples) continue;
    doubts.push_back(std::format("frameCnt is {}, but {} holds {}; every sample is used",
                                 claims.samples_per_file.value_or(0), file.path,
                                 counted(file.samples, "sample")));
    break;
  }
  if (const int64_t found = element_count(setup.target_shape()); claims.parameters.value_or(found) != found) {
    doubts.push_back(std::format("numPar is {}, but the files hold {}; all are predicted",
                                 claims.parameters.value_or(0), counted(found, "parameter")));
  }
  if (setup.columns(Split::train).files == setup.columns(Split::valid).files && setup.config.data.valid)
    doubts.emplace_back("splitIdx gives validation the files that are trained on");
  return doubts;
}

}  // namespace

Setup survey(const ConfigFile& file) {
  Setup setup{.config = file.config()};
  const DataConfig& data = setup.config.data;
  setup.train = index_split(file, data.train, "data.train");
  if (data.valid) setup.valid = index_split(file, *data.valid, "data.valid");
  check_model_fit(file, setup);
  const LaunchConfig& launch = setup.config.launch;
  try {
    if (launch.memory)
      require_room_for_buffers(setup, static_cast<double>(*launch.memory << 20), "launch.memory");
    if (launch.is_local()) require_room_for_buffers(setup, host_memory(), "this host");
  } catch (const InputError& error) {
    file.at("data.buffer_samples").fail("{}", error.what());
  }
  return setup;
}

std::vector<std::string> advice_on(const ConfigFile& config, const Setup& setup) {
  std::vector<std::string> advice;
  if (const auto& claims = config.cosmoflow()) advice = doubts_about(*claims, setup);
  const TrainConfig& train = setup.config.train;
  if (const ConfigNode* rate = config.at("train.optimizer").child("lr");
      rate != nullptr && train.schedule.name == ScheduleName::piecewise &&
      train.optimizer.lr != train.schedule.values.front()) {
    advice.push_back(rate->origin +
                     ": train.optimizer.lr is not used, as the piecewise schedule has rates of its own, "
                     "train.schedule.values");
  }
  const int shards = train.shards;
  if (shards > setup.train.samples()) {
    advice.push_back(std::format("{} for {}: some ranks have nothing to train", counted(shards, "shard"),
                                 counted(setup.train.samples(), "sample")));
  }
  constexpr int64_t noticeable_bytes = int64_t{1} << 30;
  const auto& file = std::ranges::max(setup.train.files, {}, &IndexedFile::chunk_samples);
  const int64_t parts = divide_up(file.chunk_samples, largest_block(setup.train, setup.config.data, shards));
  if (setup.config.data.shuffle && parts > 1 &&
      setup.train.samples() * setup.train.sample_bytes() > noticeable_bytes) {
    advice.push_back(
        std::format("{} has chunks of {}, too large to mix whole, so each is read up to {} times an epoch; "
                    "use smaller chunks or a larger data.buffer_samples",
                    file.path, counted(file.chunk_samples, "sample"), parts));
  }
  return advice;
}

}  // namespace shardtrain
