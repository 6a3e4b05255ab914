#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// "a, b, c and 17 more"
std::string list_some(const std::vector<std::string>& names);
/// A name with * or [ in it also matches itself.
bool matches_glob(const std::string& name, const std::string& pattern);
/// "part-2" comes before "part-10".
void sort_naturally(std::vector<std::string>& names);

/// `text` as one word of a POSIX shell.
std::string shell_quote(std::string_view text);
std::string shell_command(const std::vector<std::string>& words);

/// "did you mean 'x'?" if one of `valid` is close to `given`, or else "expected one of x, y, z".
std::string suggest(std::string_view given, const std::vector<std::string>& valid);

/// The user's text in quotes, short and on one line, for a message.
std::string quote(std::string_view text);

/// "1 shard", "60,000 samples"
std::string counted(std::int64_t count, std::string_view noun);
std::string with_commas(std::int64_t number);
/// Four significant digits: "0.3120", "1920"
std::string figure(double value);
/// "0.4400", "1,920"
std::string describe_rate(double per_second);
/// "1.5 MiB"
std::string describe_bytes(double bytes);
/// "4.2 s", "3 min 05 s", "2 h 10 min"
std::string describe_seconds(double seconds);

/// Sixteen hexadecimal digits that depend on nothing but `text`.
std::string fingerprint(std::string_view text);
/// Eight hexadecimal digits that no other process will draw.
std::string unique_token();

}  // namespace shardtrain
