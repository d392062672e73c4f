// A leader's link to a reduction inside the network. The leaders of a rail, one on each host, send messages of equal
// lengths, and each then receives their reduction: the n-th receive gets the result of the n-th send, and may have the
// same buffer. A transfer's signature gives the type and the operator, and the engine has already compared the calls.
//
// Only the holder of the group's turn calls, and nothing blocks. Unlike other links it throws where the network fails,
// with a sentence that names the part that did.
#pragma once

#include <span>
#include <string>

#include "link/link.h"

namespace tutti {

// Who the leaders are.
struct Rail {
  std::span<const std::string> handles;  // Of all leaders, in the order in which their data is combined.
  int place = 0;                         // This leader's, among them.
  uint32_t own_terms = 1;                // The contributions in what it sends,
  uint32_t total_terms = 1;              // and in the result.
};

class ReductionLink : public Link {
 public:
  // What the other leaders need to join.
  virtual std::string handle() const = 0;
  // Repeated with the same rail until it returns true.
  virtual bool join(const Rail& rail) = 0;
  // After joining. The operator is a built-in one.
  virtual bool supports(tutti_type_t type, tutti_op_t op) const = 0;
  // Whether transfers may be in GPU memory.
  virtual bool takes_device_memory() const { return false; }
};

inline tutti_op_t operator_of(const Signature& signature) {
  return signature.op == premul_sum ? tutti_op_t{TUTTI_SUM} : without_wire(signature.op);
}

}  // namespace tutti
