#pragma once

#include "lib/base/files.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {

class TemporaryDirectory {
 public:
  TemporaryDirectory() { fs::create_directory(path_); }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }

  [[nodiscard]] fs::path write(const std::string& name, std::string_view text) const {
    write_text(path_ / name, text, Durability::cached);
    return path_ / name;
  }

 private:
  fs::path path_ = fs::temp_directory_path() / ("shardtrain-test-" + unique_token());
};

}  // namespace shardtrain
