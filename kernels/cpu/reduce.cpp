// Compiles the kernels for each SIMD target, and chooses among the targets at run time.
#include "cpu/reduce.h"

#include "cpu/select_kernel.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

namespace tutti::kernels::HWY_NAMESPACE {

Reduce find_on_target(tutti_type_t type, tutti_op_t op) { return select_kernel<ScalarKernel>(type, op); }
const char* name_of_target() { return "scalar"; }

}  // namespace tutti::kernels::HWY_NAMESPACE

#else

#include "cpu/simd_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

Reduce find_on_target(tutti_type_t type, tutti_op_t op) { return select_kernel<SimdKernel>(type, op); }

const char* name_of_target() { return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET); }

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace tutti::kernels {

HWY_EXPORT(find_on_target);
HWY_EXPORT(name_of_target);

Reduce find_reduce(tutti_type_t type, tutti_op_t op) { return HWY_DYNAMIC_DISPATCH(find_on_target)(type, op); }

const char* simd_target() { return HWY_DYNAMIC_DISPATCH(name_of_target)(); }

}  // namespace tutti::kernels
#endif
