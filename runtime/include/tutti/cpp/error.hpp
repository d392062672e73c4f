// Failures as exceptions. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_ERROR_HPP
#define TUTTI_CPP_ERROR_HPP

#include <tutti/tutti.h>

#include <stdexcept>
#include <string>

namespace tutti {
// The library's own classes are in namespace tutti too; this keeps the two sets of symbols apart.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(tutti_result_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  tutti_result_t code() const noexcept { return code_; }

 private:
  tutti_result_t code_;
};

// Throws where a C call has failed.
inline void check(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw Error(result, tutti_last_error());
}

namespace detail {

[[noreturn]] inline void refuse(const char* call, const std::string& why) {
  throw Error(TUTTI_ERROR_ARGUMENT, call + (": " + why));
}

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
