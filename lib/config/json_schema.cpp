#include "lib/config/json_schema.hpp"

#include "lib/config/schema.hpp"

namespace shardtrain {
namespace {

void collect_words(const std::string& key, const Json& schema, KeyWords& words) {
  for (const Json& form : schema.value("anyOf", Json::array({schema}))) {
    const Json type = form.value("type", Json());
    if (form.contains("properties")) {
      for (const auto& [name, inner] : form["properties"].items())
        collect_words(key.empty() ? name : std::format("{}.{}", key, name), inner, words);
    } else if (type != "null") {
      std::vector<std::string>& taken = words[key];
      for (const Json& word :
           type == "boolean" ? Json::array({"true", "false"}) : form.value("enum", Json::array()))
        taken.push_back(word);
    }
  }
}

}  // namespace

Json config_json_schema() {
  Json schema = config_schema().json_schema;
  schema.update({{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "shardtrain config"}});
  return schema;
}

KeyWords words_by_key() {
  KeyWords words;
  collect_words("", config_schema().json_schema, words);
  return words;
}

}  // namespace shardtrain
