// The owner of a C handle. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_OWNER_HPP
#define TUTTI_CPP_OWNER_HPP

#include <tutti/cpp/error.hpp>
#include <utility>

namespace tutti {
inline namespace v1 {

namespace detail {

// A move-only handle. The zero value owns nothing.
template <class Handle, tutti_result_t (*destroy)(Handle)>
class Owner {
 public:
  Owner() = default;
  explicit Owner(Handle handle) : handle_(handle) {}
  Owner(Owner&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Owner& operator=(Owner&& other) noexcept {
    if (this != &other) {
      const Owner old(std::exchange(handle_, std::exchange(other.handle_, {})));
    }
    return *this;
  }
  ~Owner() {
    if (handle_) destroy(handle_);
  }
  Handle get() const noexcept { return handle_; }

 private:
  Handle handle_{};
};

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
