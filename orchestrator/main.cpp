#include <iostream>
#include <map>
#include <ranges>

#include "lib/base/text.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/command.hpp"

namespace shardtrain {
namespace {

void orchestrate(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&)> commands{
      {"submit", submit_command}, {"status", status_command},   {"cancel", cancel_command},
      {"report", report_command}, {"inspect", inspect_command}, {"schema", schema_command}};
  const std::string first = arguments.empty() ? "-" : arguments.front();
  if (first == "--commands") {  // scripts/completion.bash uses this flag.
    for (const std::string& name : std::views::keys(commands)) std::cout << name << "\n";
    return;
  }
  const Arguments own(arguments.begin(), std::ranges::find(arguments, "--"));  // A script's flags follow.
  if (first.starts_with('-'))
    return is_dtrain_command(own) ? dtrain_command(arguments) : train_command(arguments);

  const Arguments rest(arguments.begin() + 1, arguments.end());
  if (first == "run-submitted") return run_submitted_command(rest);
  if (const auto command = commands.find(first); command != commands.end()) return command->second(rest);
  Arguments known{"-c CONFIG"};
  std::ranges::copy(std::views::keys(commands), std::back_inserter(known));
  throw InputError("unknown command {}; {}", quote(first), suggest(first, known));
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("orchestrate", argc, argv, shardtrain::orchestrate);
}
