#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace shardtrain {

/// Part of a page. Any string that goes into one is escaped, so text cannot turn into markup.
class Html {
 public:
  using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

  Html() = default;
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}

  friend Html element(const char* tag, Attributes attributes, const Html& content);
  /// For the tags that have no end, such as `meta`.
  friend Html lone_tag(const char* tag, Attributes attributes);

  Html& operator+=(const Html& more);
  friend Html operator+(Html first, const Html& second) { return std::move(first += second); }

  [[nodiscard]] const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

Html element(const char* tag, Html::Attributes attributes, const Html& content = {});
Html lone_tag(const char* tag, Html::Attributes attributes);

using TableRow = std::vector<std::string>;
Html table(const TableRow& headings, const std::vector<TableRow>& rows);

}  // namespace shardtrain
