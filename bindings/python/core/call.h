// One call from Python, from its arguments to its result. Its functions need the GIL.
#pragma once

#include <nanobind/stl/shared_ptr.h>

#include <array>
#include <span>
#include <vector>

#include "array.h"
#include "group.h"
#include "guard.h"
#include "request.h"

namespace tutti::python {

struct PremulSum {
  nb::object scalar;
};

struct Compressed {
  std::string op;
  std::string wire_format;
};

// An array, and where this rank's block lies in it if the call works in place.
struct Buffer {
  std::byte* data = nullptr;
  size_t count = 0;
};

class Call {
 public:
  Call(Group& own_group, nb::handle stream, bool is_async) : group(own_group), stream_(stream), is_async_(is_async) {}
  // For a request, which has no stream.
  explicit Call(Group& own_group) : group(own_group), stream_(Py_None), is_async_(true), is_request_(true) {}
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The first array gives the call its type, and the second must have the same.
  Buffer read(nb::handle object, const char* role) { return add(object, role, Array::Access::read); }
  Buffer write(nb::handle object, const char* role) { return add(object, role, Array::Access::write); }
  // For a batch, whose arrays may differ in type.
  const Array& add_another(nb::handle object, Array::Access access);

  tutti_type_t type() const { return arrays_[0].element().type; }
  tutti_op_t op(nb::handle op);
  // A number of elements for each rank, in the units of type().
  std::vector<size_t> per_rank(nb::handle numbers, const char* role) const;
  // Refuses an array with any other count.
  void expect_count(const Buffer& buffer, size_t count, const char* role) const;
  // The count of each rank's block of the array.
  size_t block_count(const Buffer& buffer, const char* role) const;
  std::byte* at(const Buffer& buffer, size_t offset) const { return buffer.data + offset * tutti_type_size(type()); }

  // `function` takes the stream. Gives None, or the handle of an asynchronous call.
  template <typename Function>
  nb::object run(Function function) {
    const std::shared_ptr<Stream> stream = choose_stream();
    const auto step = [&] {
      count_step();
      return function(stream ? stream->handle : nullptr);
    };
    if (!is_async_) {
      check_blocking(without_gil(step));
      return nb::none();
    }
    const auto queued = std::make_shared<QueuedCall>(group.handle, stream);
    Handle::start(queued, all_borrowed(), step);
    return nb::cast(std::shared_ptr<Handle>(queued));
  }

  // `function` takes the place for Tutti's request.
  template <typename Function>
  nb::object request(Function function) {
    const auto made = std::make_shared<Request>(group.handle);
    Handle::start(made, all_borrowed(), [&] { return function(&made->handle); });
    return nb::cast(made);
  }

  Group& group;

 private:
  Buffer add(nb::handle object, const char* role, Array::Access access);
  void note_place(const Array& array, const char* role);
  tutti_op_t premul_sum(const PremulSum& op);
  tutti_op_t compressed(const Compressed& op);
  tutti_op_t user_operator(nb::handle op);
  std::shared_ptr<Stream> choose_stream();
  void check_blocking(tutti_result_t result) const;
  Borrowed& all_borrowed();

  nb::handle stream_;
  bool is_async_;
  bool is_request_ = false;
  nb::handle first_object_;
  const char* backend_ = nullptr;
  std::array<Array, 2> arrays_;
  size_t array_count_ = 0;
  Borrowed borrowed_;  // Beside those.
  tutti_op_t made_op_ = TUTTI_SUM;
};

[[noreturn]] void raise_refusal(const Group& group, const char* call, const Refusal& refusal);

}  // namespace tutti::python
