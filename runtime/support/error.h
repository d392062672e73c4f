// The one exception that the runtime throws: a result code and a sentence. api/ turns it into a return value.
#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace tutti {

class Error : public std::exception {
 public:
  Error(tutti_result_t code, std::string sentence)
      : code_(code), sentence_(std::make_shared<const std::string>(std::move(sentence))) {}
  // Declared so that no move leaves an Error without its sentence.
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  tutti_result_t code() const { return code_; }
  const char* what() const noexcept override { return sentence_->c_str(); }

 private:
  tutti_result_t code_;
  // std::runtime_error shares its text too, but through a count that ThreadSanitizer cannot see.
  std::shared_ptr<const std::string> sentence_;
};

// A sentence quotes names, paths and reasons that users gave. Both fail() and current_error() therefore make it one
// printable line of at most this length.
inline constexpr size_t max_sentence_bytes = 4095;

[[noreturn]] void throw_formatted(tutti_result_t code, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(tutti_result_t code, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(code, format, fmt::make_format_args(args...));
}

// The text of an errno value, with the remedy where a limit was hit.
std::string describe_errno(int number);

// Throws "Cannot <action>: <errno's text>".
[[noreturn]] void fail_system(std::string_view action, int number = errno);

// Made in advance. Neither this nor copying an Error allocates.
const Error& out_of_memory() noexcept;

// The exception that is being handled, as an Error. Call it only inside a catch block. Where there is no memory to
// describe it, the result is out_of_memory().
Error current_error() noexcept;

}  // namespace tutti
