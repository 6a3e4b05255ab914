#pragma once

#include <string>

namespace shardtrain {

/// A plugin's shared library. The library is never unloaded, because its objects and exceptions may outlive
/// this object. Failures throw an InputError.
class PluginLibrary {
 public:
  /// `kind` is "model" or "data".
  PluginLibrary(std::string path, std::string kind);

  /// Returns the function named shardtrain_KIND followed by `suffix`.
  template <class Function>
  [[nodiscard]] Function* function(const std::string& suffix = "") const {
    return reinterpret_cast<Function*>(symbol(suffix));
  }

 private:
  [[nodiscard]] void* symbol(const std::string& suffix) const;

  std::string path_;
  std::string kind_;
  void* handle_;
};

}  // namespace shardtrain
