// Failures are thrown with NCCL's code and a sentence, and become results where they leave an exported function.
#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "abi.h"

namespace tutti::nccl {

class Failure : public std::runtime_error {
 public:
  Failure(Result code, const std::string& sentence) : std::runtime_error(sentence), code_(code) {}
  Result code() const { return code_; }

 private:
  Result code_;
};

template <typename... Values>
[[noreturn]] void fail(Result code, fmt::format_string<Values...> format, Values&&... values) {
  throw Failure(code, fmt::vformat(format, fmt::make_format_args(values...)));
}

// Throws Tutti's sentence where one of its calls has failed.
void check(tutti_result_t result);

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(Result::invalid_argument, "`{}` is NULL.", name);
  return *pointer;
}

// In a catch block: keeps the sentence for ncclGetLastError, and gives the code.
Result report_exception(const char* function) noexcept;

// The sentence that this thread kept last.
const char* last_failure() noexcept;

// `body` returns a Result, or nothing for success.
template <typename Body>
Result guarded(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Result::success;
    } else {
      return body();
    }
  } catch (...) {
    return report_exception(function);
  }
}

// For steps that must all be tried.
class FirstFailure {
 public:
  template <typename Step>
  void attempt(Step step) {
    try {
      step();
    } catch (...) {
      if (!first_) first_ = std::current_exception();
    }
  }

  void throw_if_any() const {
    if (first_) std::rethrow_exception(first_);
  }

 private:
  std::exception_ptr first_;
};

}  // namespace tutti::nccl
