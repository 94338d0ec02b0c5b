#pragma once

// Also compiles a function for wider SIMD targets. The loader selects a version for the CPU.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define SKYTAPE_WIDE_VECTORS __attribute__((flatten, target_clones("avx512f", "fma", "default")))
#else
#define SKYTAPE_WIDE_VECTORS
#endif
