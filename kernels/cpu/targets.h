// The SIMD targets that kernels are compiled for. Further ones would add compile time and no speed. The last two stand
// for "no SIMD". It comes before Highway's headers.
#pragma once

#ifdef TUTTI_ONE_SIMD_TARGET
#define HWY_DISABLED_TARGETS (~(TUTTI_ONE_SIMD_TARGET | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
