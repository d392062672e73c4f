// Owners of operators, streams and memory. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_HANDLES_HPP
#define TUTTI_CPP_HANDLES_HPP

#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <tuple>
#include <tutti/cpp/buffers.hpp>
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

template <class T>
size_t bytes_of(const char* call, size_t count) {
  if (count > std::numeric_limits<size_t>::max() / sizeof(T))
    refuse(call, "the bytes of " + std::to_string(count) + " elements overflow size_t.");
  return count * sizeof(T);
}

}  // namespace detail

// A sum in which each rank first multiplies its input by its own scalar. It converts to an operator.
class PreMulSum {
 public:
  template <Element T>
  explicit PreMulSum(T scalar) : PreMulSum(&scalar, type_of<T>) {}
  PreMulSum(const void* scalar, tutti_type_t type) : PreMulSum(tutti_op_create_premul_sum, scalar, type) {}

  // The scalar is read each time that a call runs, from memory like that of the call's buffers.
  template <Element T>
  static PreMulSum at(const T* scalar) {
    return at(scalar, type_of<T>);
  }
  static PreMulSum at(const void* scalar, tutti_type_t type) { return {tutti_op_create_premul_sum_at, scalar, type}; }

  operator tutti_op_t() const noexcept { return op_.get(); }

 private:
  PreMulSum(decltype(&tutti_op_create_premul_sum) create, const void* scalar, tutti_type_t type) {
    tutti_op_t op{};
    check(create(scalar, type, &op));
    op_ = decltype(op_)(op);
  }

  detail::Owner<tutti_op_t, tutti_op_destroy> op_;
};

// Calls that are given a stream run in order and return at once. Their buffers must live until they have run.
class Stream {
 public:
  // For host buffers.
  Stream() {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_create(&stream));
    stream_ = decltype(stream_)(stream);
  }
  // For GPU buffers: "cuda" and a cudaStream_t, or "hip" and a hipStream_t.
  Stream(const char* backend, void* native) {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_wrap(backend, native, &stream));
    stream_ = decltype(stream_)(stream);
  }

  bool done() const {
    int finished = 0;
    check(tutti_stream_test(*this, &finished));
    return finished != 0;
  }
  void wait() const { check(tutti_stream_wait(*this)); }

  // For a GPU stream: later calls go to another native stream of the same GPU, or nowhere with TUTTI_NO_NATIVE_STREAM.
  void set_native(void* native) const { check(tutti_stream_set_native(*this, native)); }

  // For a host stream: once the calls queued so far have ended, its thread calls `ended` with a std::optional<Error>,
  // the first of their failures that was not reported yet. `ended` must not throw, nor wait for the stream or destroy
  // it.
  template <class Callback>
  void notify(Callback ended) const {
    struct Held {
      Callback ended;
      Error stand_in;  // Made here, where a lack of memory can still be thrown.
    };
    const tutti_stream_callback_t call_once = [](void* user, tutti_result_t result) noexcept {
      const std::unique_ptr<Held> held(static_cast<Held*>(user));
      std::optional<Error> failure;
      try {
        if (result != TUTTI_SUCCESS) failure.emplace(result, tutti_last_error());
      } catch (const std::bad_alloc&) {
        failure = held->stand_in;
      }
      held->ended(std::move(failure));
    };
    static const Error no_memory(TUTTI_ERROR_SYSTEM, "A queued call failed, and there was no memory for its cause.");
    auto held = std::make_unique<Held>(Held{std::move(ended), no_memory});
    check(tutti_stream_notify(*this, call_once, held.get()));
    std::ignore = held.release();
  }

  operator tutti_stream_t() const noexcept { return stream_.get(); }

 private:
  detail::Owner<tutti_stream_t, tutti_stream_destroy> stream_;
};

// An array from tutti_mem_alloc, which ranks on the same host read in place.
template <Element T>
class Memory {
 public:
  explicit Memory(size_t count) : count_(count) {
    void* memory = nullptr;
    if (count > 0) check(tutti_mem_alloc(&memory, detail::bytes_of<T>("Memory", count)));
    memory_ = decltype(memory_)(memory);
  }

  T* data() noexcept { return static_cast<T*>(memory_.get()); }
  const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  size_t size() const noexcept { return data() ? count_ : 0; }
  T& operator[](size_t index) noexcept { return data()[index]; }
  const T& operator[](size_t index) const noexcept { return data()[index]; }
  T* begin() noexcept { return data(); }
  T* end() noexcept { return data() + size(); }
  const T* begin() const noexcept { return data(); }
  const T* end() const noexcept { return data() + size(); }

 private:
  detail::Owner<void*, tutti_mem_free> memory_;
  size_t count_;
};

// Keeps memory registered with network adapters. The memory must outlive it.
class Registration {
 public:
  explicit Registration(Output memory) {
    check(tutti_mem_register(memory.data, memory.count * tutti_type_size(memory.type)));
    memory_ = decltype(memory_)(memory.data);
  }
  // GPU memory, which peers then use in place too.
  Registration(const char* backend, Output memory) {
    check(tutti_device_register(backend, memory.data, memory.count * tutti_type_size(memory.type)));
    memory_ = decltype(memory_)(memory.data);
  }

 private:
  detail::Owner<void*, tutti_mem_deregister> memory_;
};

}  // namespace v1
}  // namespace tutti

#endif
