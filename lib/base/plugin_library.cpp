#include "lib/base/plugin_library.hpp"

#include <dlfcn.h>

#include <boost/algorithm/string/case_conv.hpp>

#include "lib/base/error.hpp"
#include "lib/base/files.hpp"
#include "shardtrain/plugin.hpp"

namespace shardtrain {

PluginLibrary::PluginLibrary(std::string path, std::string kind)
    : path_(std::move(path)), kind_(std::move(kind)) {
  refuse_pipe(path_);
  handle_ = ::dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) throw InputError("cannot load the {} plugin: {}", kind_, ::dlerror());
  if (const int found = function<int()>("_version")(); found != plugin::version) {
    throw InputError("{} was built for plugin version {}, and this shardtrain takes version {}; rebuild it",
                     path_, found, plugin::version);
  }
}

void* PluginLibrary::symbol(const std::string& suffix) const {
  void* found = ::dlsym(handle_, ("shardtrain_" + kind_ + suffix).c_str());
  if (found == nullptr)
    throw InputError("{} is no {} plugin: its source lacks SHARDTRAIN_{}_PLUGIN", path_, kind_,
                     boost::to_upper_copy(kind_));
  return found;
}

}  // namespace shardtrain
