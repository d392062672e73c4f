// Packs and unpacks the messages that ranks exchange outside the data path. Ranks share one byte order, which the
// protocol version checks. A Reader trusts no length: it throws where the bytes run out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/error.h"

namespace tutti {

// Changes whenever two builds could no longer run one job.
inline constexpr uint32_t protocol_version = 6;

template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T> &&
                !std::is_same_v<T, bool> && !std::is_same_v<T, std::string_view>;

// Any other struct lists its members once, for both directions:
//   static auto fields(auto& self) { return std::tie(self.name, self.rank); }
template <typename T>
concept Record = requires(T value) {
  T::fields(value);
};

class Writer {
 public:
  // A plain value, a flag or a record, or a string, vector, map, pair or optional of such.
  template <typename T>
  Writer& put(const T& value) {
    if constexpr (Plain<T> || std::is_same_v<T, bool>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      put_text(value);
    } else if constexpr (Record<T>) {
      std::apply([this](const auto&... members) { (this->put(members), ...); }, T::fields(value));
    } else if constexpr (requires { value.second; }) {
      put(value.first).put(value.second);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value()).put(value.value_or(typename T::value_type{}));
    } else {
      put(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    }
    return *this;
  }
  Writer& put_flag(bool flag) { return put(flag); }
  Writer& put_text(std::string_view text) {
    put(static_cast<uint32_t>(text.size()));
    bytes_.append(text);
    return *this;
  }
  Writer& put_list(const auto& values) { return put(values); }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <typename T>
  T get() {
    T value{};
    read(value);
    return value;
  }
  bool get_flag() { return get<uint8_t>() != 0; }
  std::string get_text() { return std::string(take(get<uint32_t>())); }
  template <typename T>
  std::vector<T> get_list() {
    return get<std::vector<T>>();
  }

 private:
  void read(bool& flag) { flag = get_flag(); }
  void read(std::string& text) { text = get_text(); }
  template <typename T>
  void read(T& value) {
    if constexpr (Plain<T>) {
      std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    } else if constexpr (Record<T>) {
      std::apply([this](auto&... members) { (this->read(members), ...); }, T::fields(value));
    } else if constexpr (requires { value.has_value(); }) {
      const bool has_value = get_flag();
      if (auto content = get<typename T::value_type>(); has_value) value = std::move(content);
    } else if constexpr (requires { typename T::key_type; }) {
      for (auto count = get<uint32_t>(); count > 0; --count) read(value[get<typename T::key_type>()]);
    } else {
      const size_t count = get<uint32_t>();
      if constexpr (Plain<typename T::value_type>) value.reserve(std::min(count, rest_.size() / sizeof value[0]));
      while (value.size() < count) read(value.emplace_back());
    }
  }

  std::string_view take(size_t bytes) {
    if (bytes > rest_.size()) fail(TUTTI_ERROR_NETWORK, "A message ends {} bytes early.", bytes - rest_.size());
    const std::string_view front = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return front;
  }

  std::string_view rest_;
};

inline void put_error(Writer& writer, const Error& error) {
  writer.put(static_cast<int32_t>(error.code())).put_text(error.what());
}

inline Error get_error(Reader& reader) {
  const auto code = reader.get<int32_t>();
  const bool known = code > TUTTI_SUCCESS && code <= TUTTI_ERROR_INTERNAL;
  return {known ? static_cast<tutti_result_t>(code) : TUTTI_ERROR_INTERNAL, reader.get_text()};
}

}  // namespace tutti
