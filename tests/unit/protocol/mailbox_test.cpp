#include "lib/protocol/mailbox.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("a reader gets each author's latest notice, once") {
  const TemporaryDirectory directory;
  Mailbox writer(directory.path());
  Mailbox reader(directory.path());
  writer.post("a", 9, "old");
  writer.post("a", 10, "new");
  writer.post("b", 1, "other");
  CHECK(list_names(directory.path()).size() == 2);

  const auto news = reader.receive();
  REQUIRE(news.size() == 2);
  CHECK(news[0].author == "a");
  CHECK(news[0].content == "new");
  CHECK(reader.receive().empty());
  CHECK(Mailbox(directory.path()).receive().size() == 2);
}

TEST_CASE("a notice whose text is late is read when it has come") {
  const TemporaryDirectory directory;
  Mailbox reader(directory.path());
  const fs::path message = directory.write("a.1.json", "");
  CHECK(reader.receive().empty());
  write_json(message, 5);
  CHECK(reader.receive().at(0).content == 5);
}

}  // namespace
}  // namespace shardtrain
