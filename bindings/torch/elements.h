// PyTorch's types and operators as Tutti's.
#pragma once

#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "errors.h"
#include "float_mode.h"
#include "version.h"

namespace tutti::pytorch {

inline std::optional<tutti_type_t> number_type_of(at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kFloat:
      return TUTTI_FLOAT32;
    case at::kBFloat16:
      return TUTTI_BFLOAT16;
    case at::kHalf:
      return TUTTI_FLOAT16;
    case at::kDouble:
      return TUTTI_FLOAT64;
    case at::kChar:
      return TUTTI_INT8;
    case at::kShort:
      return TUTTI_INT16;
    case at::kInt:
      return TUTTI_INT32;
    case at::kLong:
      return TUTTI_INT64;
    case at::kBool:
    case at::kByte:
      return TUTTI_UINT8;
    case at::kUInt16:
      return TUTTI_UINT16;
    case at::kUInt32:
      return TUTTI_UINT32;
    case at::kUInt64:
      return TUTTI_UINT64;
    case at::kFloat8_e4m3fn:
      return TUTTI_FLOAT8_E4M3;
    case at::kFloat8_e5m2:
      return TUTTI_FLOAT8_E5M2;
    default:
      return std::nullopt;
  }
}

// Tells apart the types that Tutti moves as uint8. docs/reference/pytorch.md lists these numbers.
inline int label_of(at::ScalarType type) {
  switch (type) {
    case at::kBool:
      return 1;
    case at::kFloat8_e4m3fnuz:
      return 2;
    case at::kFloat8_e5m2fnuz:
      return 3;
    case at::kFloat8_e8m0fnu:
      return 4;
    case at::kFloat4_e2m1fn_x2:
      return 5;
    default:
      return number_type_of(type) ? 0 : 6;
  }
}

// A complex element is two of Tutti's, and one of a type that Tutti lacks is its bytes.
struct Elements {
  explicit Elements(const at::Tensor& tensor, int added_label = 0)
      : type(TUTTI_LABELED(number_type_of(tensor.scalar_type()).value_or(TUTTI_UINT8),
                           label_of(tensor.scalar_type()) + added_label)),
        per_element(tensor.itemsize() / tutti_type_size(type)) {}

  size_t count(int64_t elements) const { return static_cast<size_t>(elements) * per_element; }
  size_t count(const at::Tensor& tensor) const { return count(tensor.numel()); }

  tutti_type_t type;
  size_t per_element;
};

// The operator for one tensor. It may end once its call is queued, but `factor` must outlive the call.
class Operator {
 public:
  Operator(const c10d::ReduceOp& op, const at::Tensor& tensor) {
    const at::ScalarType type = tensor.scalar_type();
    if (!number_type_of(type)) refuse("tensors of type ", type, " can be moved but not reduced. Convert them first.");
    if (op.op_ == c10d::ReduceOp::PREMUL_SUM) {
      make_premul_sum(op, tensor);
      return;
    }
    handle_ = built_in(op.op_);
    if (c10::isComplexType(type) && handle_ != TUTTI_SUM && handle_ != TUTTI_AVG)
      refuse("complex tensors take SUM, AVG and PREMUL_SUM, not ", tutti_op_name(handle_), ".");
    if (handle_ >= TUTTI_BAND && !c10::isIntegralType(type, /*includeBool=*/true))
      refuse("BAND, BOR and BXOR take integers and bool, not ", type, ".");
    if (type != at::kBool) return;
    if (handle_ == TUTTI_AVG) refuse("bool tensors have no AVG. Convert them first.");
    // A sum of bytes would leave values other than 0 and 1.
    if (handle_ == TUTTI_SUM) handle_ = TUTTI_MAX;
  }
  ~Operator() {
    if (factor_.defined()) tutti_op_destroy(handle_);
  }
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;

  tutti_op_t handle() const { return handle_; }
  const at::Tensor& factor() const { return factor_; }

 private:
  static tutti_op_t built_in(c10d::ReduceOp::RedOpType op) {
    switch (op) {
      case c10d::ReduceOp::SUM:
        return TUTTI_SUM;
      case c10d::ReduceOp::AVG:
        return TUTTI_AVG;
      case c10d::ReduceOp::PRODUCT:
        return TUTTI_PROD;
      case c10d::ReduceOp::MIN:
        return TUTTI_MIN;
      case c10d::ReduceOp::MAX:
        return TUTTI_MAX;
      case c10d::ReduceOp::BAND:
        return TUTTI_BAND;
      case c10d::ReduceOp::BOR:
        return TUTTI_BOR;
      case c10d::ReduceOp::BXOR:
        return TUTTI_BXOR;
      default:
        refuse("ReduceOp number ", static_cast<int>(op), " is unknown.");
    }
  }

  void make_premul_sum(const c10d::ReduceOp& op, const at::Tensor& tensor) {
    const at::ScalarType real = c10::toRealValueType(tensor.scalar_type());
    if (!c10::isFloatingType(real)) refuse("PREMUL_SUM takes floating-point tensors, not ", real, ".");
    const auto* given = static_cast<const PremulFactor*>(op.supplement_.get());
    if (given == nullptr) refuse("PREMUL_SUM lacks its factor.");
    const tutti_type_t type = Elements(tensor).type;
    const DefaultFloatMode mode;  // The factor is rounded to the tensor's type.
    if (given->tensor_factor.defined()) {
      factor_ = given->tensor_factor.to(tensor.device(), real, /*non_blocking=*/false, /*copy=*/true);
      check(tutti_op_create_premul_sum_at(factor_.const_data_ptr(), type, &handle_));
    } else {
      factor_ = at::scalar_tensor(given->double_factor, at::TensorOptions(real));
      check(tutti_op_create_premul_sum(factor_.const_data_ptr(), type, &handle_));
    }
  }

  tutti_op_t handle_ = TUTTI_SUM;
  at::Tensor factor_;
};

}  // namespace tutti::pytorch
