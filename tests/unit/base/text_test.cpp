#include "lib/base/text.hpp"
#include "lib/base/process.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("a quoted word reaches a real shell's command unchanged") {
  for (const std::string word :
       {"", "plain", "a b", "it's", "$(echo no) `id` $HOME", "\"\\", "*", "a\nb", "~", "#é;&|"}) {
    CHECK(run_command({{"sh", "-c", shell_command({"printf", "<%s>", word})}}).output == "<" + word + ">");
  }
}

TEST_CASE("figures read as people write them") {
  CHECK(counted(1, "shard") == "1 shard");
  CHECK(counted(1'234'567, "sample") == "1,234,567 samples");
  CHECK(describe_bytes(1536) == "1.5 KiB");
  CHECK(describe_seconds(59.99) == "1 min 00 s");
  CHECK(describe_seconds(7800) == "2 h 10 min");
}

TEST_CASE("the user's text stays on one short line") {
  CHECK(quote("a\nb\x1b") == R"('a\x0ab\x1b')");
  CHECK(quote(std::string(5000, 'x')).size() < 210);
}

}  // namespace
}  // namespace shardtrain
