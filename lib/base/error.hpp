#pragma once

#include <format>
#include <stdexcept>
#include <utility>

namespace shardtrain {

constexpr const char* how_to_resume = "the same command resumes, unless it has --fresh";

/// The run failed. Programs exit with status 1.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(std::format_string<Args...> format, Args&&... args)
      : std::runtime_error(std::vformat(format.get(), std::make_format_args(args...))) {}
};

/// The usage, config or data is bad, so a retry cannot help. Programs exit with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A sample holds a value that would make training non-finite.
class NonFiniteDataError : public InputError {
 public:
  using InputError::InputError;
};

/// A user's model has failed. In the trial step this counts as bad input; later, memory may have run out.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// Training produced non-finite numbers. A task is a pure function, so a retry would diverge too.
class DivergenceError : public Error {
 public:
  using Error::Error;
};

}  // namespace shardtrain
