#pragma once

#include <string>

namespace shardtrain {

/// A plugin's shared library. It stays loaded, as its objects and exceptions may outlive this. Faults are
/// InputErrors.
class PluginLibrary {
 public:
  /// `kind` is "model" or "data".
  PluginLibrary(std::string path, std::string kind);

  /// The function shardtrain_KIND followed by `suffix`.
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
