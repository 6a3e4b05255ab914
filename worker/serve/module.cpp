#include "worker/serve/module.hpp"

#include <dlfcn.h>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"

namespace shardtrain {

const void* load_module(const std::string& name, std::string_view library) {
  const std::string file = std::format("libshardtrain-{}.so", name);
  // Lazy binding lets a module of another build get as far as the check below. The plugins of LibTorch, MPI
  // and shardtrain expect the symbols to be global.
  void* module = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  if (module == nullptr)
    throw InputError(
        "cannot load {} on {}: {}; if that has moved or changed, install shardtrain again, but not from the "
        "wheel",
        library, host_name(), ::dlerror());
  const auto build = reinterpret_cast<const char* (*)()>(::dlsym(module, "shardtrain_build_name"));
  const void* entry = ::dlsym(module, std::format("shardtrain_{}_entry", name).c_str());
  if (build == nullptr || entry == nullptr || build() != build_name())
    throw InputError("this worker is shardtrain {}, but its {} is {}; build both again", build_name(), file,
                     build != nullptr ? build() : "unknown");
  return entry;
}

}  // namespace shardtrain
