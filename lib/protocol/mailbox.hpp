#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/base/files.hpp"

namespace shardtrain {

/// A directory in which each author keeps one current notice, AUTHOR.SERIAL.json. A reader learns of all
/// changes from one listing. Names are never reused, so no NFS cache can show an old text under a new one.
class Mailbox {
 public:
  struct Message {
    std::string author;
    Json content;
  };

  explicit Mailbox(fs::path directory) : directory_(std::move(directory)) {}

  /// Replaces the author's notice. `serial` must be above that of the author's notices so far.
  void post(const std::string& author, int64_t serial, const Json& content);
  /// These two are the steps of post(), for an author with several threads. Any thread may call them.
  void write(const std::string& author, int64_t serial, const Json& content) const;
  void erase(const std::string& author, int64_t serial) const;
  /// Of each author's current notice. Any thread may ask.
  [[nodiscard]] std::map<std::string, int64_t> serials() const;
  /// The notices that have appeared since the last call.
  std::vector<Message> receive();
  /// Takes down the notice of an author that has gone.
  void remove(const std::string& author);

 private:
  [[nodiscard]] fs::path path_of(const std::string& author, int64_t serial) const;

  fs::path directory_;
  std::map<std::string, int64_t> serials_;  ///< Of the notices last posted or read.
};

}  // namespace shardtrain
