#include "lib/report/html/html.hpp"

namespace shardtrain {

Html::Html(const std::string& text) {
  for (const char letter : text) {
    switch (letter) {
      case '&': markup_ += "&amp;"; break;
      case '<': markup_ += "&lt;"; break;
      case '>': markup_ += "&gt;"; break;
      case '"': markup_ += "&quot;"; break;
      default: markup_ += letter;
    }
  }
}

Html& Html::operator+=(const Html& more) {
  markup_ += more.markup_;
  return *this;
}

Html lone_tag(const char* tag, Html::Attributes attributes) {
  Html html;
  html.markup_.append("<").append(tag);
  for (const auto& [name, value] : attributes)
    html.markup_.append(" ").append(name).append("=\"").append(Html(value).markup_).append("\"");
  html.markup_ += ">";
  return html;
}

Html element(const char* tag, Html::Attributes attributes, const Html& content) {
  Html html = lone_tag(tag, attributes) + content;
  html.markup_.append("</").append(tag).append(">");
  return html;
}

Html table(const TableRow& headings, const std::vector<TableRow>& rows) {
  const auto row_of = [](const char* tag, const TableRow& texts) {
    Html cells;
    for (const std::string& text : texts) cells += element(tag, {}, text);
    return element("tr", {}, cells);
  };
  Html body;
  for (const TableRow& row : rows) body += row_of("td", row);
  return element("table", {}, element("thead", {}, row_of("th", headings)) + element("tbody", {}, body));
}

}  // namespace shardtrain
