#include "call.h"

#include <nanobind/stl/vector.h>

#include <cstring>

namespace tutti::python {
namespace {

using Kind = Element::Kind;

bool can_reduce(Kind kind, tutti_op_t op) {
  if (kind == Kind::complex) return op == TUTTI_SUM || op == TUTTI_AVG;
  if (kind == Kind::boolean) return op != TUTTI_SUM && op != TUTTI_AVG;
  return kind == Kind::number;
}

}  // namespace

Call::~Call() {
  if (made_op_ != TUTTI_SUM) tutti_op_destroy(made_op_);
}

Buffer Call::add(nb::handle object, const char* role, Array::Access access) {
  if (array_count_ == 0) first_object_ = object;
  const Array& array = arrays_.at(array_count_++) = Array(object, role, access, !stream_.is_none());
  note_place(array, role);
  if (array.element() != arrays_[0].element()) {
    throw Refusal{std::string("`") + role + "` holds " + array.element().name() + ", but the other array holds " +
                  arrays_[0].element().name() + ". They must be the same."};
  }
  return {array.data(), array.count()};
}

const Array& Call::add_another(nb::handle object, Array::Access access) {
  note_place(borrowed_.arrays.emplace_back(object, "array", access, !stream_.is_none()), "array");
  return borrowed_.arrays.back();
}

void Call::note_place(const Array& array, const char* role) {
  if (array.backend() != nullptr) backend_ = array.backend();
  if (array.is_on_gpu() && stream_.is_none()) {
    if (is_request_) throw Refusal{"`array` is on a GPU, but requests take host arrays. Use send, recv or batch."};
    throw Refusal{std::string("`") + role +
                  "` is on a GPU, so the call needs `stream`, such as torch.cuda.current_stream() or "
                  "cupy.cuda.get_current_stream()."};
  }
}

tutti_op_t Call::op(nb::handle op) {
  if (!nb::isinstance<nb::str>(op)) {
    if (nb::isinstance<PremulSum>(op)) return premul_sum(nb::cast<const PremulSum&>(op));
    if (nb::isinstance<Compressed>(op)) return compressed(nb::cast<const Compressed&>(op));
    if (UserOperator::is_one(op)) return user_operator(op);
  } else {
    const char* name = nb::borrow<nb::str>(op).c_str();
    for (tutti_op_t known = 0; known <= TUTTI_BXOR; ++known) {
      if (std::strcmp(name, tutti_op_name(known)) != 0) continue;
      if (can_reduce(arrays_[0].element().kind, known)) return known;
      throw Refusal{std::string("the operator ") + name + " does not take " + arrays_[0].element().name() +
                    ". Convert the array."};
    }
  }
  throw Refusal{std::string(nb::repr(op).c_str()) +
                " is not an operator. Use \"sum\", \"prod\", \"min\", \"max\", \"avg\", \"band\", \"bor\", \"bxor\", a "
                "tutti.Compressed, a tutti.PremulSum or a tutti.Operator."};
}

tutti_op_t Call::premul_sum(const PremulSum& op) {
  const Array& scalar =
      borrowed_.arrays.emplace_back(op.scalar, "PremulSum.scalar", Array::Access::read, !stream_.is_none());
  note_place(scalar, "PremulSum.scalar");
  const Element& element = arrays_[0].element();
  if (element.kind != Kind::number || scalar.element() != element || scalar.count() != 1) {
    throw Refusal{"PremulSum takes real numbers, and its scalar must be an array of one element of their type, " +
                  element.name() + "."};
  }
  check((scalar.is_on_gpu() ? tutti_op_create_premul_sum_at : tutti_op_create_premul_sum)(scalar.data(), type(),
                                                                                          &made_op_));
  return made_op_;
}

tutti_op_t Call::compressed(const Compressed& op) {
  if ((op.op != "sum" && op.op != "avg") || (op.wire_format != "bfloat16" && op.wire_format != "int8"))
    throw Refusal{R"(Compressed takes "sum" or "avg", and then "bfloat16" or "int8".)"};
  check(tutti_op_create_compressed(op.op == "sum" ? TUTTI_SUM : TUTTI_AVG,
                                   op.wire_format == "int8" ? TUTTI_WIRE_INT8 : TUTTI_WIRE_BFLOAT16, &made_op_));
  return made_op_;
}

tutti_op_t Call::user_operator(nb::handle op) {
  if (!stream_.is_none()) throw Refusal{"an Operator takes host arrays, and no `stream`."};
  borrowed_.op = std::make_unique<UserOperator>(op, first_object_, arrays_[0].element(), group.handle);
  check(borrowed_.op->create(&made_op_));
  return made_op_;
}

void Call::check_blocking(tutti_result_t result) const {
  if (borrowed_.op && PyErr_Occurred() == nullptr) [[unlikely]] {
    if (const std::exception_ptr raised = borrowed_.op->take_exception()) std::rethrow_exception(raised);
  }
  check(result);
}

std::vector<size_t> Call::per_rank(nb::handle numbers, const char* role) const {
  std::vector<size_t> values;
  bool is_valid = nb::try_cast(numbers, values) && values.size() == static_cast<size_t>(group.size);
  for (size_t& value : values) is_valid &= !__builtin_mul_overflow(value, arrays_[0].element().units, &value);
  if (!is_valid) {
    throw Refusal{std::string("`") + role + "` must hold " + std::to_string(group.size) +
                  " whole numbers that are not negative, one for each rank."};
  }
  return values;
}

void Call::expect_count(const Buffer& buffer, size_t count, const char* role) const {
  if (buffer.count == count) return;
  const size_t units = std::max<size_t>(arrays_[0].element().units, 1);
  throw Refusal{std::string("`") + role + "` has " + std::to_string(buffer.count / units) + " elements, but needs " +
                std::to_string(count / units) + "."};
}

size_t Call::block_count(const Buffer& buffer, const char* role) const {
  const auto ranks = static_cast<size_t>(group.size);
  const size_t elements = buffer.count / std::max<size_t>(arrays_[0].element().units, 1);
  if (elements % ranks == 0) return buffer.count / ranks;
  throw Refusal{std::string("`") + role + "` has " + std::to_string(elements) + " elements, which do not make " +
                std::to_string(ranks) + " equal blocks. Use the call that ends in _v."};
}

std::shared_ptr<Stream> Call::choose_stream() {
  if (!stream_.is_none()) return group.gpu_stream(stream_, backend_);
  return is_async_ ? group.idle_host_stream() : nullptr;
}

// Those that are moved keep their type, for `type`.
Borrowed& Call::all_borrowed() {
  borrowed_.arrays.reserve(borrowed_.arrays.size() + array_count_);
  for (Array& array : std::span(arrays_).first(array_count_)) borrowed_.arrays.push_back(std::move(array));
  return borrowed_;
}

void raise_refusal(const Group& group, const char* call, const Refusal& refusal) {
  raise_error(TUTTI_ERROR_ARGUMENT, std::string(call) + " on group \"" + group.name + "\", rank " +
                                        std::to_string(group.rank) + ": " + refusal.reason);
}

}  // namespace tutti::python
