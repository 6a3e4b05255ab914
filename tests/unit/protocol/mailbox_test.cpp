#include "lib/protocol/mailbox.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("a reader gets each author's latest notice, once") {
  const TemporaryDirectory directory;
  Noticeboard writer(directory.path());
  Noticeboard reader(directory.path());
  writer.post("a", 9, "old");
  writer.post("a", 10, "new");
  writer.post("b", 1, "other");
  CHECK(list_names(directory.path()).size() == 2);

  const auto news = reader.news();
  REQUIRE(news.size() == 2);
  CHECK(news[0].author == "a");
  CHECK(news[0].content == "new");
  CHECK(reader.news().empty());
  CHECK(Noticeboard(directory.path()).news().size() == 2);
}

TEST_CASE("a notice whose text is late is read when it has come") {
  const TemporaryDirectory directory;
  Noticeboard reader(directory.path());
  const fs::path notice = directory.write("a.1.json", "");
  CHECK(reader.news().empty());
  write_json(notice, 5);
  CHECK(reader.news().at(0).content == 5);
}

}  // namespace
}  // namespace shardtrain
