#include "lib/loader/hdf5/file.hpp"

#include <sys/stat.h>

#include "lib/base/error.hpp"
#include "lib/loader/hdf5/links.hpp"
#include "lib/loader/hdf5/samples.hpp"

namespace shardtrain {
namespace {

class Hdf5File : public DataFile {
 public:
  explicit Hdf5File(const std::string& path)
      : DataFile(path), file_(open_hdf5(path)), size_when_opened_(size()) {}

  [[nodiscard]] std::vector<std::string> datasets_matching(const std::string& pattern) const override {
    std::vector<std::string> names = dataset_names_matching(file_, pattern);
    std::erase_if(names, [&](const std::string& name) {
      const Hdf5Array found = array(name);
      return found.is_placeholder() ||
             std::ranges::none_of(shardtrain::fields_of(found),
                                  [](const Field& field) { return field.type.has_value(); });
    });
    return names;
  }

  [[nodiscard]] std::vector<FieldName> fields_of(const std::string& dataset) const override {
    const Hdf5Array table = array(dataset);
    std::vector<FieldName> names;
    for (const Field& field : shardtrain::fields_of(table)) {
      if (field.name.empty()) throw InputError("{} is no table, so it has no fields", table.label());
      if (field.type) names.push_back({field.name, field.block});
    }
    return names;
  }

  [[nodiscard]] std::unique_ptr<Samples> open(const std::string& dataset,
                                              const std::vector<std::string>& fields,
                                              const std::string& sample_axis) const override {
    return std::make_unique<Hdf5Samples>(array(dataset), fields, sample_axis);
  }

  /// HDF5 reads zeros past the end of a file.
  void require_whole() const override {
    if (size() < size_when_opened_) throw InputError("{} has been cut short while it was being read", path());
  }

 private:
  [[nodiscard]] Hdf5Array array(const std::string& name) const { return {file_, path(), name}; }

  [[nodiscard]] int64_t size() const {
    struct stat status{};
    if (::fstat(descriptor_of(file_), &status) != 0) throw_file_error("read", path());
    return status.st_size;
  }

  Hdf5Id file_;
  int64_t size_when_opened_;
};

}  // namespace

std::unique_ptr<DataFile> open_hdf5_data(const std::string& path) { return std::make_unique<Hdf5File>(path); }

}  // namespace shardtrain
