#include "worker/serve/gpu_list.hpp"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cstdlib>
#include <string>
#include <vector>

namespace shardtrain {

namespace {

std::vector<std::string> mig_instances_in(const std::string& visible_devices) {
  std::vector<std::string> entries;
  boost::split(entries, visible_devices, boost::is_any_of(", "));
  std::erase(entries, "");
  if (!std::ranges::all_of(entries, [](const std::string& entry) { return entry.starts_with("MIG-"); }))
    entries.clear();
  return entries;
}

}  // namespace

int keep_own_mig_instance(int slot) {
  constexpr const char* variable = "CUDA_VISIBLE_DEVICES";
  const char* visible = std::getenv(variable);
  const std::vector<std::string> instances = mig_instances_in(visible == nullptr ? "" : visible);
  if (instances.size() > 1) ::setenv(variable, instances[slot % instances.size()].c_str(), /*replace=*/1);
  return static_cast<int>(instances.size());
}

}  // namespace shardtrain
