// What nvcc declares by itself, for clang-tidy, whose own CUDA headers lag behind the toolkit.
#pragma once
#pragma clang system_header

#include <__clang_cuda_builtin_vars.h>
#include <stdlib.h>

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads)

#include <cuda_runtime.h>

__device__ void* memcpy(void*, const void*, size_t);
__device__ void __threadfence_system();
__device__ int __syncthreads_count(int);
__device__ unsigned long long atomicAdd(unsigned long long*, unsigned long long);
__device__ unsigned atomicAdd(unsigned*, unsigned);
__device__ unsigned atomicSub(unsigned*, unsigned);
__device__ unsigned atomicOr(unsigned*, unsigned);
__device__ unsigned atomicXor(unsigned*, unsigned);
__device__ unsigned atomicMax(unsigned*, unsigned);
__device__ unsigned atomicExch(unsigned*, unsigned);
__device__ unsigned long long min(unsigned long long, unsigned long long);
template <class Value>
__device__ Value __shfl_xor_sync(unsigned, Value, unsigned);
__device__ float sqrtf(float);
__device__ float logf(float);
__device__ float cospif(float);
__device__ unsigned __float_as_uint(float);
template <class Value>
cudaError_t cudaMemcpyFromSymbol(void*, const Value&, size_t);
template <class Value>
__device__ Value __shfl_sync(unsigned, Value, int);
template <class Value>
__device__ Value __shfl_up_sync(unsigned, Value, unsigned);
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*);
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = nullptr);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = nullptr);
