#include "lib/base/text.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <cmath>
#include <cstring>
#include <format>
#include <numeric>
#include <random>
#include <utility>

namespace shardtrain {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(to[i - 1]));
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (same ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return boost::algorithm::join(parts, separator);
}

std::string list_some(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  if (names.size() <= most) return join(names);
  return std::format("{} and {} more", join({names.begin(), names.begin() + most}), names.size() - most);
}

bool matches_glob(const std::string& name, const std::string& pattern) {
  return name == pattern || ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

void sort_naturally(std::vector<std::string>& names) {
  std::ranges::sort(names, [](const std::string& a, const std::string& b) {
    return ::strverscmp(a.c_str(), b.c_str()) < 0;
  });
}

std::string shell_quote(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=./:,@").find(static_cast<char>(c)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return "'" + boost::algorithm::replace_all_copy(std::string(text), "'", R"('\'')") + "'";
}

std::string shell_command(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_quote);
  return join(quoted, " ");
}

std::string suggest(std::string_view given, const std::vector<std::string>& valid) {
  constexpr std::size_t most_listed = 30;
  if (valid.empty()) return "expected none";
  const auto distance = [&](const std::string& name) { return edit_distance(given.substr(0, 200), name); };
  const auto nearest = std::ranges::min_element(valid, {}, distance);
  const std::size_t tolerated = given.size() <= 3 ? 1 : std::max<std::size_t>(2, given.size() / 3);
  if (distance(*nearest) <= tolerated) return std::format("did you mean {}?", quote(*nearest));
  std::vector<std::string> listed = valid;
  if (listed.size() > most_listed) {
    listed.resize(most_listed);
    listed.emplace_back("...");
  }
  return "expected one of " + join(listed);
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown;
  for (const char c : text.substr(0, longest)) {
    const auto code = static_cast<unsigned char>(c);
    shown += std::iscntrl(code) != 0 ? std::format("\\x{:02x}", code) : std::string(1, c);
  }
  return "'" + shown + (text.size() > longest ? "...'" : "'");
}

std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > (number < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return std::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string figure(double value) {
  std::string digits = std::format("{:#.4g}", value);
  if (digits.ends_with('.')) digits.pop_back();
  return digits;
}

std::string describe_rate(double per_second) {
  return per_second < 100 ? figure(per_second) : with_commas(std::llround(per_second));
}

std::string describe_bytes(double bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return std::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, units.at(unit));
}

std::string describe_seconds(double seconds) {
  if (seconds < 59.95) return std::format("{:.1f} s", seconds);
  const auto whole = std::llround(seconds);
  if (whole < 3600) return std::format("{} min {:02} s", whole / 60, whole % 60);
  return std::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string fingerprint(std::string_view text) {
  return std::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::string unique_token() {
  thread_local std::mt19937 engine(std::random_device{}());
  return std::format("{:08x}", engine());
}

}  // namespace shardtrain
