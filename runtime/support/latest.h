// The latest few of a kind, in no order. It never allocates by itself.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <utility>

namespace tutti {

template <typename T, size_t Capacity>
class Latest {
 public:
  // Returns the oldest, where that had to make room.
  std::optional<T> add(T value) { return std::exchange(places_[added_++ % Capacity], std::move(value)); }
  // Some may be empty.
  const std::array<std::optional<T>, Capacity>& places() const { return places_; }

 private:
  std::array<std::optional<T>, Capacity> places_;
  size_t added_ = 0;
};

}  // namespace tutti
