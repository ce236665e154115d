// The host side that the kernels share.
//
// A library exports functions of the form `const char* NAME(const Problem*, cudaStream_t)`, which return
// null or the reason for a failure. Python packs the Problem with `struct`, which pads as C does.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

// From sm_90 on, a kernel may be started while the one before it in the stream still runs, which narrows the
// gap between two short ones (programmatic dependent launch).
#if defined(__NVCC__) && CUDART_VERSION >= 11080
#define CAN_START_EARLY 1
#endif

// Safe before await_earlier_kernels: all writes go through the L2 cache, so what it holds cannot be stale.
__device__ __forceinline__ void prefetch_while_waiting(const void* address) {
#if CAN_START_EARLY && __CUDA_ARCH__ >= 900
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address) : "memory");
#endif
}

// Every kernel calls this before its first load or store. It returns once all earlier work is done and visible.
__device__ __forceinline__ void await_earlier_kernels() {
#if CAN_START_EARLY && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if CAN_START_EARLY
// The code decides, not the GPU: a new one may be running PTX of sm_80, which does not wait. Asking takes a tenth
// of a launch's time, so each thread remembers the last answer for each kind of problem.
template <typename Problem>
bool awaits_earlier_kernels(void (*kernel)(Problem)) {
  static thread_local struct {
    void (*kernel)(Problem);
    int device;
    bool awaits;
  } last;
  int device = 0;
  cudaGetDevice(&device);
  if (kernel != last.kernel || device != last.device) {
    cudaFuncAttributes code = {};
    if (cudaFuncGetAttributes(&code, kernel) != cudaSuccess) return false;
    last = {kernel, device, code.ptxVersion >= 90};
  }
  return last.awaits;
}
#endif

template <typename Problem>
const char* launch(void (*kernel)(Problem), dim3 blocks, int threads, cudaStream_t stream, const Problem& problem) {
#if CAN_START_EARLY
  cudaLaunchAttribute early_start = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {blocks, dim3(threads), 0, stream, &early_start, awaits_earlier_kernels(kernel)};
  cudaLaunchKernelEx(&config, kernel, problem);
#else
  kernel<<<blocks, threads, 0, stream>>>(problem);
#endif
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

__host__ __device__ constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

inline bool is_aligned(const void* address, int bytes) { return reinterpret_cast<uintptr_t>(address) % bytes == 0; }
