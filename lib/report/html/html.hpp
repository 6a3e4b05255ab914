#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace shardtrain {

/// A fragment of a page. Every string that goes into a fragment is escaped, so text cannot become markup.
class Html {
 public:
  using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

  Html() = default;
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}

  friend Html element(const char* tag, Attributes attributes, const Html& content);
  /// Returns an element that has no end tag, such as `meta`.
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
