#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

// A data source in a shared library, for `data.plugin`. Nothing needs to be linked. Report faults by throwing
// a std::exception.
namespace shardtrain::plugin {

/// A plugin is loaded only by a shardtrain that speaks the version that it was built against.
constexpr int version = 1;

/// The plugin's `options` in the config, as typed.
using Options = std::map<std::string, std::string>;

enum class Type : std::uint8_t { u8, i8, u16, i16, u32, i32, u64, i64, f32, f64 };

/// What `data.inputs` and `data.targets` can name.
struct Dataset {
  std::string name;
  Type type = Type::f32;
  std::int64_t samples = 0;
  std::vector<std::int64_t> shape;  ///< Of one sample; empty for a single number.
  std::int64_t chunk_samples = 1;   ///< How many consecutive samples are cheapest to read together.
};

/// One entry of `data.train` or `data.valid`. The orchestrator opens it too, for datasets() alone, so opening
/// should be cheap. One thread at a time uses it.
class DataSource {
 public:
  DataSource() = default;
  DataSource(const DataSource&) = delete;
  DataSource& operator=(const DataSource&) = delete;
  virtual ~DataSource() = default;

  [[nodiscard]] virtual std::vector<Dataset> datasets() const = 0;
  /// Writes `count` samples of datasets()[dataset] to `out`, in row-major order. A sample must be the same
  /// whenever it is read.
  virtual void read(std::size_t dataset, std::int64_t first, std::int64_t count, void* out) = 0;
};

}  // namespace shardtrain::plugin

/// Exports a DataSource that is made from `(const std::string& path, const Options&)`.
#define SHARDTRAIN_DATA_PLUGIN(Source)                                                       \
  extern "C" [[gnu::visibility("default")]] int shardtrain_data_version() {                  \
    return shardtrain::plugin::version;                                                      \
  }                                                                                          \
  extern "C" [[gnu::visibility("default")]] shardtrain::plugin::DataSource* shardtrain_data( \
      const std::string& path, const shardtrain::plugin::Options& options) {                 \
    return new Source(path, options);                                                        \
  }
