#include "array.h"

#include <nanobind/stl/string.h>

#include <bit>
#include <string_view>

namespace tutti::python {
namespace {

using Kind = Element::Kind;

[[noreturn]] void refuse(const char* role, const std::string& reason) {
  throw Refusal{std::string("`") + role + "` " + reason};
}

[[noreturn]] void refuse_strided(const char* role) {
  refuse(role, "is strided, not C-contiguous. Pass a contiguous copy, such as numpy.ascontiguousarray gives.");
}
[[noreturn]] void refuse_read_only(const char* role) {
  refuse(role, "is read-only, but the call writes to it. Pass a writable array, or another one as `out`.");
}
[[noreturn]] void refuse_objects(const char* role) {
  refuse(role, "is an object array, which holds addresses of this process. Use a call such as broadcast_object.");
}
[[noreturn]] void refuse_swapped(const char* role) {
  refuse(role, "is byte-swapped. Convert it, as with array.astype(array.dtype.newbyteorder(\"=\")).");
}

Element opaque(size_t bytes) { return {TUTTI_UINT8, Kind::opaque, bytes}; }

Element integer(size_t bytes, bool is_signed) {
  if (!std::has_single_bit(bytes) || bytes > 8) return opaque(bytes);
  return {TUTTI_INT8 + 2 * std::countr_zero(bytes) + (is_signed ? 0 : 1), Kind::number};
}

// The format is that of Python's struct module.
Element element_of_format(std::string_view format, size_t bytes, const char* role) {
  if (format.size() > 1 || format == "O") {
    constexpr std::string_view swapped = std::endian::native == std::endian::little ? ">!" : "<";
    bool is_in_a_name = false;
    for (const char letter : format) {
      is_in_a_name ^= letter == ':';
      if (!is_in_a_name && letter == 'O') refuse_objects(role);
      if (!is_in_a_name && bytes > 1 && swapped.find(letter) != std::string_view::npos) refuse_swapped(role);
    }
    if (std::string_view("@=<>!^").find(format.front()) != std::string_view::npos) format.remove_prefix(1);
  }
  const bool is_complex = format.size() == 2 && format.front() == 'Z';
  if (format.size() != 1 && !is_complex) return opaque(bytes);
  const auto real = [&](tutti_type_t type) {
    return is_complex ? Element{type, Kind::complex, 2} : Element{type, Kind::number};
  };
  // clang-format off
  switch (format.back()) {
    case 'f': return real(TUTTI_FLOAT32);
    case 'd': return real(TUTTI_FLOAT64);
    case 'e': return real(TUTTI_FLOAT16);
    case 'g': return real(TUTTI_LONG_DOUBLE);
    case 'b': case 'h': case 'i': case 'l': case 'q': case 'n': return integer(bytes, true);
    case 'B': case 'H': case 'I': case 'L': case 'Q': case 'N': return integer(bytes, false);
    case '?': return {TUTTI_UINT8, Kind::boolean};
    default: return opaque(bytes);
  }
  // clang-format on
}

// For what NumPy has no format for: the types of ml_dtypes, dates, and strings of any length.
Element element_of_dtype(nb::handle dtype, size_t bytes, const char* role) {
  if (nb::cast<bool>(dtype.attr("hasobject"))) refuse_objects(role);
  if (!nb::cast<bool>(dtype.attr("isnative"))) refuse_swapped(role);
  const auto name = nb::cast<std::string>(dtype.attr("type").attr("__name__"));
  if (name == "bfloat16") return {TUTTI_BFLOAT16, Kind::number};
  if (name == "float8_e4m3fn") return {TUTTI_FLOAT8_E4M3, Kind::number};
  return name == "float8_e5m2" ? Element{TUTTI_FLOAT8_E5M2, Kind::number} : opaque(bytes);
}

Element element_of_dlpack(nb::dlpack::dtype dtype, const char* role) {
  using enum nb::dlpack::dtype_code;
  if (dtype.bits * dtype.lanes % 8 != 0) refuse(role, "has elements of less than a byte. View it as uint8.");
  const size_t bytes = size_t{dtype.bits} * dtype.lanes / 8;
  const auto code = static_cast<nb::dlpack::dtype_code>(dtype.code);
  const auto float_of = [](size_t size) {
    return size == 2 ? TUTTI_FLOAT16 : size == 4 ? TUTTI_FLOAT32 : TUTTI_FLOAT64;
  };
  if (dtype.lanes != 1) return opaque(bytes);
  if (code == Int || code == UInt) return integer(bytes, code == Int);
  if (code == Float && (bytes == 2 || bytes == 4 || bytes == 8)) return {float_of(bytes), Kind::number};
  if (code == Complex && (bytes == 4 || bytes == 8 || bytes == 16)) return {float_of(bytes / 2), Kind::complex, 2};
  if (code == Bfloat && bytes == 2) return {TUTTI_BFLOAT16, Kind::number};
  if (code == Float8_E4M3FN) return {TUTTI_FLOAT8_E4M3, Kind::number};
  if (code == Float8_E5M2) return {TUTTI_FLOAT8_E5M2, Kind::number};
  return code == Bool && bytes == 1 ? Element{TUTTI_UINT8, Kind::boolean} : opaque(bytes);
}

bool is_c_contiguous(const nb::ndarray<nb::ro>& tensor) {
  int64_t stride = 1;
  for (size_t axis = tensor.ndim(); axis-- > 0 && tensor.size() != 0;) {
    if (tensor.shape(axis) != 1 && tensor.stride(axis) != stride) return false;
    stride *= static_cast<int64_t>(tensor.shape(axis));
  }
  return true;
}

bool is_host(int device_type) {
  return device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value ||
         device_type == nb::device::rocm_host::value;
}

nb::object export_capsule(nb::handle object, bool is_on_stream) {
  using namespace nb::literals;
  const nb::object export_it = object.attr("__dlpack__");
  nb::dict options;
  if (is_on_stream && !is_host(nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0])))) options["stream"] = -1;
  try {
    // Only this version can say that an array is read-only.
    return export_it("max_version"_a = nb::make_tuple(1, 1), **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return export_it(**options);
}

}  // namespace

std::string Element::name() const {
  if (kind == Kind::opaque) return "elements of " + std::to_string(units) + " bytes";
  return kind == Kind::boolean ? "bool" : std::string(kind == Kind::complex ? "complex " : "") + tutti_type_name(type);
}

// Delegating makes the destructor run if the body throws.
Array::Array(nb::handle object, const char* role, Access access, bool is_on_stream) : Array() {
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    borrow_buffer(object, role, access);
    if (buffer_.obj != nullptr) return;
  }
  if (nb::hasattr(object, "__dlpack__")) {
    borrow_dlpack(object, role, access, is_on_stream);
    return;
  }
  const nb::object exporter = nb::module_::import_("tutti._mindspore").attr("with_dlpack")(object);
  if (exporter.is(object)) {
    refuse(role, std::string("is a ") + nb::inst_name(object).c_str() +
                     ", which offers neither the buffer protocol nor DLPack. Pass an array, or use a call such as "
                     "broadcast_object.");
  }
  borrow_dlpack(exporter, role, access, is_on_stream);
}

Array& Array::operator=(Array&& other) noexcept {
  release();
  buffer_ = std::exchange(other.buffer_, {});
  tensor_ = std::move(other.tensor_);
  data_ = other.data_;
  count_ = other.count_;
  element_ = other.element_;
  is_on_gpu_ = other.is_on_gpu_;
  backend_ = other.backend_;
  return *this;
}

void Array::borrow_buffer(nb::handle object, const char* role, Access access) {
  const auto item_bytes = [&] { return static_cast<size_t>(buffer_.itemsize); };
  if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) {
    element_ = element_of_format(buffer_.format == nullptr ? "B" : buffer_.format, item_bytes(), role);
  } else {
    PyErr_Clear();
    if (!nb::hasattr(object, "dtype") || PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_STRIDED_RO) != 0) {
      buffer_.obj = nullptr;
      return PyErr_Clear();
    }
    element_ = element_of_dtype(object.attr("dtype"), item_bytes(), role);
  }
  if (PyBuffer_IsContiguous(&buffer_, 'C') == 0) refuse_strided(role);
  if (access == Access::write && buffer_.readonly != 0) refuse_read_only(role);
  data_ = static_cast<std::byte*>(buffer_.buf);
  count_ = static_cast<size_t>(buffer_.len) >> std::countr_zero(tutti_type_size(element_.type));
}

void Array::borrow_dlpack(nb::handle object, const char* role, Access access, bool is_on_stream) {
  nb::object capsule;
  try {
    capsule = export_capsule(object, is_on_stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse(role, std::string("cannot be exported through DLPack: ") + nb::str(error.value()).c_str());
  }
  if (nb::ndarray<> writable; nb::try_cast(capsule, writable, false)) {
    tensor_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, tensor_, false)) {
    refuse(role, "gave a DLPack capsule that cannot be read.");
  } else if (access == Access::write) {
    refuse_read_only(role);
  }
  if (!is_c_contiguous(tensor_)) refuse_strided(role);
  const int device = tensor_.device_type();
  if (device == nb::device::cuda::value || device == nb::device::cuda_host::value ||
      device == nb::device::cuda_managed::value) {
    backend_ = "cuda";
  } else if (device == nb::device::rocm::value || device == nb::device::rocm_host::value) {
    backend_ = "hip";
  } else if (device != nb::device::cpu::value) {
    refuse(role,
           "is on a device of DLPack type " + std::to_string(device) + ". Tutti takes host, CUDA and HIP memory.");
  }
  is_on_gpu_ = !is_host(device);
  element_ = element_of_dlpack(tensor_.dtype(), role);
  data_ = static_cast<std::byte*>(const_cast<void*>(tensor_.data()));
  count_ = tensor_.size() * element_.units;
}

}  // namespace tutti::python
