#include "lib/protocol/mailbox.hpp"

#include <format>

namespace shardtrain {

fs::path Mailbox::path_of(const std::string& author, int64_t serial) const {
  return directory_ / std::format("{}.{}.json", author, serial);
}

void Mailbox::post(const std::string& author, int64_t serial, const Json& content) {
  write(author, serial, content);
  remove(author);
  serials_[author] = serial;
}

void Mailbox::write(const std::string& author, int64_t serial, const Json& content) const {
  write_json(path_of(author, serial), content, Durability::cached);
}

void Mailbox::erase(const std::string& author, int64_t serial) const {
  try_remove_path(path_of(author, serial));
}

std::map<std::string, int64_t> Mailbox::serials() const {
  std::map<std::string, int64_t> latest;
  for (const std::string& name : list_names(directory_)) {
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) continue;
    int64_t& serial = latest[name.substr(0, dot)];
    serial = std::max<int64_t>(serial, std::strtoll(&name[dot + 1], nullptr, 10));
  }
  return latest;
}

std::vector<Mailbox::Message> Mailbox::receive() {
  std::vector<Message> messages;
  for (const auto& [author, serial] : serials()) {
    if (const auto seen = serials_.find(author); seen != serials_.end() && seen->second >= serial) continue;
    try {
      messages.push_back({author, read_json(path_of(author, serial))});
      serials_[author] = serial;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): replaced or not visible yet; next time
    }
  }
  return messages;
}

void Mailbox::remove(const std::string& author) {
  if (const auto entry = serials_.extract(author)) erase(author, entry.mapped());
}

}  // namespace shardtrain
