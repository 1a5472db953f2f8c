#pragma once

/// Marks a function that the host and the kernels share.
#if defined(__CUDACC__) || defined(__CUDA__)
#define HOSTLINK_ANYWHERE __host__ __device__ inline __attribute__((always_inline))
#else
#define HOSTLINK_ANYWHERE inline __attribute__((always_inline))
#endif
