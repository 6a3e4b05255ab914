#include <iostream>

#include "lib/config/json_schema.hpp"
#include "orchestrator/commands/commands.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view schema_usage =
    R"(Prints a JSON Schema of the config, with which editors complete and check its keys.

Example: save it, and name it in a config's first line, as "# yaml-language-server: $schema=config.schema.json"
  orchestrate schema >config.schema.json
)";

}  // namespace

void schema_command(const Arguments& arguments) {
  if (parse_arguments(arguments, schema_usage, po::options_description("Options", 110)))
    std::cout << config_json_schema().dump(1) << "\n";
}

}  // namespace shardtrain
