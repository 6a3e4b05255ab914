#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// Lists the first eight names and counts the rest, as in "a, b, ... and 17 more".
std::string list_some(const std::vector<std::string>& names);
/// Returns whether `name` matches the glob. A name that contains * or [ also matches itself.
bool matches_glob(const std::string& name, const std::string& pattern);
/// Sorts names so that "part-2" comes before "part-10".
void sort_naturally(std::vector<std::string>& names);

/// Quotes `text` as one word for a POSIX shell.
std::string shell_quote(std::string_view text);
std::string shell_command(const std::vector<std::string>& words);

/// Returns "did you mean 'x'?" if one of `valid` is close to `given`, or else "expected one of x, y, z".
std::string suggest(std::string_view given, const std::vector<std::string>& valid);

/// Quotes the user's text for a message, shortened and on one line.
std::string quote(std::string_view text);

/// Returns text such as "1 shard" or "60,000 samples".
std::string counted(std::int64_t count, std::string_view noun);
std::string with_commas(std::int64_t number);
/// Formats four significant digits, as in "0.3120" or "1920".
std::string figure(double value);
/// Returns text such as "0.4400" or "1,920".
std::string describe_rate(double per_second);
/// Returns text such as "1.5 MiB".
std::string describe_bytes(double bytes);
/// Returns text such as "4.2 s", "3 min 05 s" or "2 h 10 min".
std::string describe_seconds(double seconds);

/// Returns a hash of `text` as sixteen hexadecimal digits.
std::string fingerprint(std::string_view text);
/// Returns eight random hexadecimal digits.
std::string unique_token();

}  // namespace shardtrain
