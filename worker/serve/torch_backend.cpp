#include "worker/serve/torch_backend.hpp"

#include <dlfcn.h>

#include "lib/base/host.hpp"

namespace shardtrain {
namespace {

const TorchBackend& load_backend() {
  // Binding lazily lets a library of another build get as far as the check below. Plugins and LibTorch's own
  // modules expect its symbols to be global.
  void* library = ::dlopen("libshardtrain-torch.so", RTLD_LAZY | RTLD_GLOBAL);
  if (library == nullptr)
    throw InputError(
        "cannot load LibTorch on {}: {}; if PyTorch has moved or changed, install shardtrain again",
        host_name(), ::dlerror());
  const auto name = reinterpret_cast<const char* (*)()>(::dlsym(library, "shardtrain_build_name"));
  if (name() != build_name())
    throw InputError("this worker is shardtrain {}, but its libshardtrain-torch.so is {}; build both again",
                     build_name(), name());
  return *static_cast<const TorchBackend*>(::dlsym(library, "shardtrain_torch_backend"));
}

}  // namespace

const TorchBackend& torch_backend() {
  static const TorchBackend& backend = load_backend();
  return backend;
}

}  // namespace shardtrain
