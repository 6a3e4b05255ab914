#include <map>

#include "common/text.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/command.hpp"

namespace shardtrain {
namespace {

void orchestrate(const Arguments& arguments) {
  if (arguments.empty() || arguments.front().starts_with('-'))
    return is_dtrain_command(arguments) ? dtrain_command(arguments) : train_command(arguments);
  const std::map<std::string, void (*)(const Arguments&)> commands{{"submit", submit_command},
                                                                   {"run-submitted", run_submitted_command},
                                                                   {"status", status_command},
                                                                   {"cancel", cancel_command},
                                                                   {"inspect", inspect_command}};
  const auto command = commands.find(arguments.front());
  if (command == commands.end()) {
    throw InputError("unknown command {}; {}", quote(arguments.front()),
                     suggest(arguments.front(), {"submit", "status", "cancel", "inspect", "-c CONFIG"}));
  }
  command->second({arguments.begin() + 1, arguments.end()});
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("orchestrate", argc, argv, shardtrain::orchestrate);
}
