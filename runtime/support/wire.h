// Packs and unpacks the messages that ranks exchange outside the data path. Ranks share one byte order, which the
// protocol version checks. A Reader trusts no length: it throws where the bytes run out.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "support/error.h"

namespace tutti {

// Changes whenever two builds could no longer run one job.
inline constexpr uint32_t protocol_version = 2;

template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T> &&
                !std::is_same_v<T, bool> && !std::is_same_v<T, std::string_view>;

class Writer {
 public:
  template <Plain T>
  Writer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Writer& put_flag(bool flag) { return put(static_cast<uint8_t>(flag)); }
  Writer& put_text(std::string_view text) {
    put(static_cast<uint32_t>(text.size()));
    bytes_.append(text);
    return *this;
  }
  template <Plain T>
  Writer& put_list(const std::vector<T>& values) {
    put(static_cast<uint32_t>(values.size()));
    for (const T& value : values) put(value);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    return value;
  }
  bool get_flag() { return get<uint8_t>() != 0; }
  std::string get_text() { return std::string(take(get<uint32_t>())); }
  template <Plain T>
  std::vector<T> get_list() {
    const size_t count = get<uint32_t>();
    Reader items(take(count * sizeof(T)));
    std::vector<T> values(count);
    for (T& value : values) value = items.get<T>();
    return values;
  }

 private:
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
