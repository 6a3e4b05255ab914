#include "lib/loader/indexer.hpp"

#include <glob.h>

#include <regex>
#include <set>

#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/column.hpp"

namespace shardtrain {
namespace {

/// Returns the files that one name or glob matches, which may be none.
std::vector<std::string> expand(const fs::path& directory, const std::string& pattern) {
  const fs::path literal = directory / pattern;
  if (fs::exists(status_of(literal))) return {literal};

  // Only the part that the user typed is a pattern.
  const fs::path escaped = std::regex_replace(directory.string(), std::regex(R"([\\*?[\]{}])"), R"(\$&)");
  glob_t matches{};
  // Skipping a directory after a transient error would silently drop data.
  const auto stops = [](const char* /*path*/, int cause) { return cause == ESTALE || cause == EIO ? 1 : 0; };
  const int outcome = ::glob((escaped / pattern).c_str(), GLOB_NOSORT | GLOB_BRACE, stops, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  ::globfree(&matches);
  if (outcome == GLOB_ABORTED)
    throw std::system_error(EIO, std::generic_category(), "cannot list " + literal.string());
  sort_naturally(paths);
  return paths;
}

class Indexer {
 public:
  Indexer(const ConfigFile& file, const SplitConfig& split, const std::string& key)
      : data_(&file.config().data), place_(&file.at(key)) {
    for (const auto& [role, columns] : {std::pair{"inputs", &split.inputs}, {"targets", &split.targets}}) {
      for (std::size_t i = 0; i < columns->size(); ++i)
        wanted_.push_back({(*columns)[i], &file.column(key, role, i)});
    }
  }

  void add(const std::string& path) {
    const ConfigNode* blamed = place_;
    const auto attempt = [&] {
      blamed = place_;
      const std::unique_ptr<DataFile> file = open_data_file(*data_, path);
      // Globs are resolved against the first file that has samples.
      if (index_.files.empty()) index_.columns.clear();
      std::vector<std::unique_ptr<Samples>> columns;
      for (const auto& [config, place] : wanted_) {
        blamed = place;
        if (index_.files.empty()) index_.columns.push_back(resolve_names(*file, config));
        columns.push_back(open_column(*file, config, index_.columns[columns.size()]));
        columns.back()->check_storage();
      }
      blamed = place_;
      add_columns(path, columns);
    };
    try {
      retry_transient_io(attempt);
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
    ColumnConfig config;
    const ConfigNode* place;
  };

  void add_columns(const std::string& path, const std::vector<std::unique_ptr<Samples>>& columns) {
    for (const auto& column : columns)
      require_same_rows(*column, *columns.front(), index_.columns.front().datasets.front());
    const int64_t rows = columns.front()->layout().rows;
    if (rows == 0) return;
    for (std::size_t i = 0; i < columns.size(); ++i) reconcile(index_.columns[i], columns[i]->layout());
    const auto& bulkiest = *std::ranges::max_element(
        columns, {}, [](const auto& column) { return column->layout().sample_bytes(); });
    index_.files.push_back({path, index_.samples(), rows, std::min(bulkiest->layout().chunk_rows, rows)});
  }

  /// Files may store a dataset in different types, but not in different shapes.
  void reconcile(StoredColumn& column, const Samples::Layout& found) const {
    if (found.sample_bytes() == 0)
      throw InputError("{} has empty samples, of shape {}", found.label, describe(found.shape));
    if (index_.files.empty()) {
      column.type = found.type;
      column.shape = found.shape;
    } else if (found.shape != column.shape) {
      throw InputError("{} has samples of shape {}, but {} in {}", found.label, describe(found.shape),
                       describe(column.shape), index_.files.front().path);
    }
    column.type = common_type(column.type, found.type);
  }

  const DataConfig* data_;
  const ConfigNode* place_;
  std::vector<Wanted> wanted_;
  DataIndex index_;
};

}  // namespace

std::vector<std::string> find_files(const ConfigFile& file, const std::vector<std::string>& typed,
                                    const ConfigNode& place) {
  const bool has_plugin = file.config().data.plugin.has_value();
  std::vector<std::string> paths;
  std::set<fs::path> seen;
  for (const std::string& entry : typed) {
    const auto [directory, pattern] = file.split_path(entry);
    const std::vector<std::string> matches = expand(directory, pattern);
    if (matches.empty()) {
      // A plugin's source need not be a file.
      if (!has_plugin || entry.find('*') != std::string::npos)
        place.fail("no file matches {}", quote((directory / pattern).lexically_normal().string()));
      paths.push_back(entry);
    }
    for (const fs::path path : matches) {
      if (fs::is_directory(path) && !has_plugin)
        place.fail("{} is a directory; expected files, as in {}", path.string(), (path / "*.h5").string());
      // The file's own name is not resolved, because HDF5 looks for linked files beside that name.
      paths.push_back(fs::canonical(path.parent_path()) / path.filename());
      if (!seen.insert(fs::weakly_canonical(path)).second) place.fail("{} is listed twice", paths.back());
    }
  }
  return paths;
}

DataIndex index_files(const ConfigFile& file, const SplitConfig& split, const std::string& key,
                      const std::vector<std::string>& paths) {
  Indexer indexer(file, split, key);
  for (const std::string& path : paths) indexer.add(path);
  return indexer.finish();
}

}  // namespace shardtrain
