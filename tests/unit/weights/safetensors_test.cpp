#include "lib/weights/safetensors.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

std::string file_of(const std::string& header, std::size_t data_bytes) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + std::string(data_bytes, 'x');
}

std::string entry(std::string_view name, std::string_view shape, std::string_view offsets,
                  std::string_view type = "F32") {
  return std::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, type, shape,
                     offsets);
}

TEST_CASE("a written header reads back") {
  const TemporaryDirectory directory;
  const std::string header =
      encode_header({{"z", ElementType::i64, {}}, {"a", ElementType::f16, {2, 3}}}, {{"k", "v"}});
  const TensorFile file(directory.write("good", header + std::string(20, 'x')));
  CHECK(header.size() % 8 == 0);
  CHECK(file.metadata() == Metadata{{"k", "v"}});
  CHECK(file.tensors() == std::vector<TensorEntry>{{"z", ElementType::i64, {}, std::ssize(header)},
                                                   {"a", ElementType::f16, {2, 3}, std::ssize(header) + 8}});
}

TEST_CASE("a damaged safetensors file is refused with the cause") {
  const TemporaryDirectory directory;
  const auto check_refused = [&](const std::string& content, const char* message) {
    CHECK_THROWS_WITH_AS(TensorFile(directory.write("bad", content)), doctest::Contains(message), InputError);
  };
  const std::string good = entry("a", "[2]", "[0, 8]");
  CHECK_NOTHROW(TensorFile(directory.write("control", file_of("{" + good + "}", 8))));

  check_refused("", "only 0 bytes");
  check_refused("PK\x03\x04 a PyTorch checkpoint", "another format?");
  check_refused(file_of("{" + good + "}", 7), "cut short");
  check_refused(file_of("{" + good + "}", 9), "its tensors end at byte");
  check_refused(file_of("{" + good, 8), "malformed");
  check_refused(file_of("[]", 0), "not a JSON object");
  check_refused(file_of(std::string(100'000, '['), 0), "nested too deeply");
  check_refused(file_of("{" + good + "," + good + "}", 8), "names 'a' twice");
  check_refused(file_of("{" + good + "," + entry("b", "[2]", "[4, 12]") + "}", 12),
                "tensor 'b' starts at byte");
  check_refused(file_of("{" + entry("a", "[3]", "[0, 8]") + "}", 8), "does not fit its data_offsets");
  check_refused(file_of("{" + entry("a", "[-2]", "[0, 8]") + "}", 8), "invalid shape");
  check_refused(file_of("{" + entry("a", "[4294967296, 4294967296]", "[0, 0]") + "}", 0), "does not fit");
  check_refused(file_of("{" + entry("a", "[8]", "[0, 8]", "F8_E4M3") + "}", 8), "unsupported type 'F8_E4M3'");
}

}  // namespace
}  // namespace shardtrain
