// A Python array's memory, borrowed through the buffer protocol or DLPack. It is never copied: an array that Tutti
// could misread is refused. Constructing and destroying need the GIL.
#pragma once

#include <nanobind/ndarray.h>

#include "errors.h"

namespace tutti::python {

struct Element {
  enum class Kind : uint8_t {
    number,
    complex,  // Two numbers.
    boolean,
    opaque,  // Bytes, which can be moved but not reduced.
  };
  tutti_type_t type = TUTTI_UINT8;
  Kind kind = Kind::opaque;
  size_t units = 1;  // Of `type`, in one element.

  bool operator==(const Element&) const = default;
  std::string name() const;
};

class Array {
 public:
  enum class Access : uint8_t { read, write };

  Array() = default;
  // `role` names the argument in refusals. With `is_on_stream`, a GPU array's producer is told not to synchronise.
  Array(nb::handle object, const char* role, Access access, bool is_on_stream);
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept;
  ~Array() { release(); }

  std::byte* data() const { return data_; }
  const Element& element() const { return element_; }
  // In units of the element's type.
  size_t count() const { return count_; }
  size_t bytes() const { return count_ * tutti_type_size(element_.type); }
  bool is_on_gpu() const { return is_on_gpu_; }
  // Null for ordinary host memory.
  const char* backend() const { return backend_; }

 private:
  void borrow_buffer(nb::handle object, const char* role, Access access);
  void borrow_dlpack(nb::handle object, const char* role, Access access, bool is_on_stream);
  void release() {
    if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  }

  Py_buffer buffer_{};
  nb::ndarray<nb::ro> tensor_;
  std::byte* data_ = nullptr;
  size_t count_ = 0;
  Element element_;
  bool is_on_gpu_ = false;
  const char* backend_ = nullptr;
};

}  // namespace tutti::python
