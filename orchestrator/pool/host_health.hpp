#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <string>

namespace shardtrain {

/// Decides when a host has failed too often to be used.
class HostHealth {
 public:
  static constexpr int most_failures = 3;

  void credit(const std::string& host) {
    failures_.erase(host);
    if (!is_set_aside(host)) proven_.insert(host);
  }

  /// Counts a failure that was not a task's fault. Returns true if the host is now set aside, which happens
  /// only while another host is known to work.
  bool blame(const std::string& host) {
    // The name goes into job scripts.
    const auto is_plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
    };
    if (host.empty() || !std::ranges::all_of(host, is_plain) || is_set_aside(host)) return false;
    if (++failures_[host] < most_failures || proven_.size() == proven_.count(host)) return false;
    proven_.erase(host);
    return set_aside_.insert(host).second;
  }

  [[nodiscard]] bool is_set_aside(const std::string& host) const { return set_aside_.contains(host); }

 private:
  std::map<std::string, int> failures_;  ///< A host's count restarts with each of its results.
  std::set<std::string> proven_;
  std::set<std::string> set_aside_;
};

}  // namespace shardtrain
