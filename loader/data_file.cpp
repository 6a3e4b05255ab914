#include "loader/data_file.hpp"

#include "loader/hdf5/file.hpp"
#include "loader/plugin_file.hpp"

namespace shardtrain {

std::unique_ptr<DataFile> open_data_file(const DataConfig& data, const std::string& path) {
  return data.plugin ? open_with_plugin(*data.plugin, path) : open_hdf5_data(path);
}

}  // namespace shardtrain
