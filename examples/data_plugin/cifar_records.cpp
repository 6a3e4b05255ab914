// Reads CIFAR-10's binary files in place. Each record is a label byte, and then an image of 3 x 32 x 32
// bytes.
#include <filesystem>
#include <fstream>
#include <shardtrain/plugin.hpp>
#include <stdexcept>

namespace {

using namespace shardtrain::plugin;

class CifarRecords : public DataSource {
 public:
  CifarRecords(const std::string& path, const Options& options)
      : file_(path, std::ios::binary),
        side_(options.contains("side") ? std::stol(options.at("side")) : 32),
        record_bytes_(1 + 3 * side_ * side_),
        file_bytes_(static_cast<std::int64_t>(std::filesystem::file_size(path))) {
    if (file_bytes_ % record_bytes_ != 0) throw std::runtime_error("its size is no whole number of records");
    file_.exceptions(std::ios::failbit);
  }

  [[nodiscard]] std::vector<Dataset> datasets() const override {
    const std::int64_t samples = file_bytes_ / record_bytes_;
    return {{"labels", Type::u8, samples, {}}, {"images", Type::u8, samples, {3, side_, side_}}};
  }

  void read(std::size_t dataset, std::int64_t first, std::int64_t count, void* out) override {
    const bool is_image = dataset == 1;
    const std::int64_t bytes = is_image ? record_bytes_ - 1 : 1;
    for (std::int64_t i = 0; i < count; ++i) {
      file_.seekg((first + i) * record_bytes_ + (is_image ? 1 : 0));
      file_.read(static_cast<char*>(out) + i * bytes, bytes);
    }
  }

 private:
  std::ifstream file_;
  std::int64_t side_;
  std::int64_t record_bytes_;
  std::int64_t file_bytes_;
};

}  // namespace

SHARDTRAIN_DATA_PLUGIN(CifarRecords)
