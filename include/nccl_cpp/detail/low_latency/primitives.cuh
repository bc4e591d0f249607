#pragma once

#include <cstdint>
#include <type_traits>

#include "nccl_cpp/detail/kernels/pack.cuh"

#ifdef __CUDACC__
#define NCCL_CPP_DETAIL_DEVICE __device__ __forceinline__
#else
#define NCCL_CPP_DETAIL_DEVICE inline
#endif

// An array stays in registers only if the loops over it are unrolled.
#ifdef __CUDA_ARCH__
#define NCCL_CPP_DETAIL_UNROLL _Pragma("unroll")
#define NCCL_CPP_DETAIL_NO_UNROLL _Pragma("unroll 1")
#else
#define NCCL_CPP_DETAIL_UNROLL
#define NCCL_CPP_DETAIL_NO_UNROLL
#endif

// All that the low-latency kernels ask of a GPU. A kernel is a class whose `run` is the code
// of one thread, so the tests can run the same code over other primitives.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

template <unsigned N>
using Words = AlignedVector<std::uint32_t, N>;

/// Each half has 4 bytes of data, and above them an epoch.
struct alignas(16) Packet {
  std::uint64_t low;
  std::uint64_t high;
};

/// The code of a kernel. Each file that nvcc compiles may have a copy, which is loaded on its own.
template <class Kernel>
using Entry = void (*)(Kernel);

#ifdef __CUDACC__
// PTX for a target before sm_70 has no scopes. There `volatile` is relaxed at system scope, and a
// fence beside it makes a release or an acquire.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define NCCL_CPP_DETAIL_RELAXED "volatile.global"
#define NCCL_CPP_DETAIL_RELEASE "membar.sys; st.volatile.global.u32 [%0], %1;"
#define NCCL_CPP_DETAIL_ACQUIRE "ld.volatile.global.u32 %0, [%1]; membar.sys;"
#else
#define NCCL_CPP_DETAIL_RELAXED "relaxed.sys.global"
#define NCCL_CPP_DETAIL_RELEASE "st.release.sys.global.u32 [%0], %1;"
#define NCCL_CPP_DETAIL_ACQUIRE "ld.acquire.sys.global.u32 %0, [%1];"
#endif

template <class Gpu, class Kernel, unsigned MaxRanks>
__global__ void __launch_bounds__(Gpu::threads, 2) low_latency_kernel(const Kernel kernel) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  kernel.template run<Gpu, MaxRanks>();
}

struct CudaGpu {
  static constexpr unsigned threads = 512;
  static constexpr unsigned warp = 32;
  /// A spin looks at the clock and at host memory once in this many polls.
  static constexpr unsigned polls_per_check = 4096;

  /// How many blocks are sure to be resident at once. It is 0 for a GPU without PTX's memory model.
  static int resident_blocks(int device) {
    const bool is_able = device_attribute(cudaDevAttrComputeCapabilityMajor, device) >= 7;
    return is_able ? device_attribute(cudaDevAttrMultiProcessorCount, device) : 0;
  }
  template <class Kernel, unsigned MaxRanks>
  static Entry<Kernel> entry() {
    return low_latency_kernel<CudaGpu, Kernel, MaxRanks>;
  }
  /// Returns whether the kernel can take a programmatic dependent launch. That needs code which was
  /// compiled for sm_90 or later, since only that has `griddepcontrol.wait`.
  ///
  /// No kernel of ours calls `launch_dependents`. On a shared GPU, the next kernel's waiting blocks
  /// could otherwise take the room that a peer's kernel needs, for which this one waits.
  template <class Kernel>
  static bool load(Entry<Kernel> code) {
    return load_kernel(code).ptxVersion >= 90 && has_programmatic_launch();
  }
  template <class Kernel>
  static void launch(Entry<Kernel> code, const Kernel& kernel, unsigned blocks, cudaStream_t stream,
                     bool is_programmatic) {
    if (is_programmatic) return launch_programmatic(code, blocks, threads, stream, kernel);
    launch_kernel(code, blocks, threads, stream, kernel);
  }

  static NCCL_CPP_DETAIL_DEVICE unsigned thread() { return threadIdx.x; }
  static NCCL_CPP_DETAIL_DEVICE unsigned block() { return blockIdx.x; }
  static NCCL_CPP_DETAIL_DEVICE unsigned blocks() { return gridDim.x; }

  /// A barrier of the block, which returns whether any of its threads passed true.
  static NCCL_CPP_DETAIL_DEVICE bool sync(bool flag = false) { return __syncthreads_or(flag) != 0; }
  static NCCL_CPP_DETAIL_DEVICE float shuffle_xor(float value, unsigned lanes) {
    return __shfl_xor_sync(~0U, value, static_cast<int>(lanes));
  }
  /// One value in shared memory for each warp.
  static NCCL_CPP_DETAIL_DEVICE float* shared() {
    __shared__ float values[threads / warp];  // NOLINT(modernize-avoid-c-arrays)
    return values;
  }
  static NCCL_CPP_DETAIL_DEVICE std::uint64_t nanoseconds() {
    std::uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }

  // Weak accesses to a window.

  template <class T>
  static NCCL_CPP_DETAIL_DEVICE T load_weak(const T* from) {
    return *from;
  }
  template <class T>
  static NCCL_CPP_DETAIL_DEVICE void store_weak(T* to, T value) {
    *to = value;
  }

  // Strong accesses, all at system scope.

  static NCCL_CPP_DETAIL_DEVICE Packet load_relaxed(const Packet* from) {
    Packet packet;
    asm volatile("ld." NCCL_CPP_DETAIL_RELAXED ".v2.u64 {%0, %1}, [%2];"
                 : "=l"(packet.low), "=l"(packet.high)
                 : "l"(from));
    return packet;
  }
  static NCCL_CPP_DETAIL_DEVICE void store_relaxed(Packet* to, Packet packet) {
    asm volatile("st." NCCL_CPP_DETAIL_RELAXED ".v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(packet.low),
                 "l"(packet.high));
  }
  static NCCL_CPP_DETAIL_DEVICE std::uint32_t load_relaxed(const std::uint32_t* from) {
    std::uint32_t value = 0;
    asm volatile("ld." NCCL_CPP_DETAIL_RELAXED ".u32 %0, [%1];" : "=r"(value) : "l"(from));
    return value;
  }
  static NCCL_CPP_DETAIL_DEVICE void store_relaxed(std::uint32_t* to, std::uint32_t value) {
    asm volatile("st." NCCL_CPP_DETAIL_RELAXED ".u32 [%0], %1;" ::"l"(to), "r"(value));
  }
  static NCCL_CPP_DETAIL_DEVICE std::uint32_t load_acquire(const std::uint32_t* from) {
    std::uint32_t value = 0;
    asm volatile(NCCL_CPP_DETAIL_ACQUIRE : "=r"(value) : "l"(from) : "memory");
    return value;
  }
  static NCCL_CPP_DETAIL_DEVICE void store_release(std::uint32_t* to, std::uint32_t value) {
    asm volatile(NCCL_CPP_DETAIL_RELEASE ::"l"(to), "r"(value) : "memory");
  }
};

#undef NCCL_CPP_DETAIL_RELAXED
#undef NCCL_CPP_DETAIL_RELEASE
#undef NCCL_CPP_DETAIL_ACQUIRE
#else
struct CudaGpu;
#endif

/// The primitives of a backend, or void if it runs no kernels.
template <class B>
struct GpuOf {
  using Type = std::conditional_t<std::is_void_v<typename HostOf<B>::Type>, CudaGpu, void>;
#ifndef __CUDACC__
  static_assert(std::is_void_v<Type>, "nccl_cpp: on a GPU, LowLatency needs nvcc");
#endif
};

template <class B>
inline constexpr bool has_gpu = !std::is_void_v<typename GpuOf<B>::Type>;

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
