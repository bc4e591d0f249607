#pragma once

#include <atomic>
#include <functional>
#include <nccl_cpp/detail/low_latency/primitives.cuh>

/// Runs the source of the low-latency kernels on the CPU, on the streams of the double.
///
/// Each CUDA thread is a fiber, and a seeded scheduler interleaves those of all running kernels and
/// stalls whole blocks. Memory is as weak as the kernels' arguments allow for:
///
/// - A store to a window arrives late and in any order, and each 8 bytes of it on their own. Only a
///   release or the end of the kernel waits for it. A release covers the thread's own stores, and
///   those of its block from before the last barrier.
/// - A weak load gives garbage unless an acquire, a barrier after one, or the start of the kernel
///   has ordered the store before it.
///
/// It does not reorder loads, and knows nothing of warps that run in step.
struct Emulator {
  using Packet = nccl_cpp::detail::low_latency::Packet;
  using Vector = nccl_cpp::detail::low_latency::Words<4>;

  static constexpr unsigned threads = 4;
  static constexpr unsigned warp = 2;
  static constexpr unsigned polls_per_check = 1;

  // What a test may change.

  /// More resident blocks than this on one device are a violation.
  static inline std::atomic<int> multiprocessors{16};
  /// This device's stores to windows are lost, as where peer access only seems to work.
  static inline std::atomic<int> muted_device{-1};
  /// This device's stores of packets, or of vectors, have a wrong bit.
  static inline std::atomic<int> bad_packets_device{-1};
  static inline std::atomic<int> bad_vectors_device{-1};
  static inline std::atomic<bool> has_code{true};
  static inline std::atomic<unsigned> clock_speed{1};
  /// How many kernels have been launched or captured.
  static inline std::atomic<unsigned> launches{0};
  /// The most kernels that one device has had launched and unfinished, outside graphs.
  static inline std::atomic<unsigned> most_queued{0};

  static int resident_blocks(int /*device*/) { return multiprocessors; }
  template <class Kernel, unsigned MaxRanks>
  static auto entry() -> void (*)(Kernel) {
    return [](Kernel kernel) { kernel.template run<Emulator, MaxRanks>(); };
  }
  /// As in CUDA, a kernel's first load on a device waits for the kernels there.
  template <class Kernel>
  static bool load(void (*code)(Kernel)) {
    if (!has_code) throw nccl_cpp::detail::Fault{{}, "no kernel image is available"};
    load_once(reinterpret_cast<const void*>(code));
    return false;
  }
  template <class Kernel>
  static void launch(void (*code)(Kernel), const Kernel& kernel, unsigned grid, cudaStream_t stream,
                     bool /*is_programmatic*/) {
    load(code);
    enqueue([code, kernel] { code(kernel); }, grid, stream);
  }

  static unsigned thread();
  static unsigned block();
  static unsigned blocks();
  static bool sync(bool flag = false);
  static float shuffle_xor(float value, unsigned lanes);
  static float* shared();
  /// Only a spin reads the clock. So this also sleeps until something that it polls has changed.
  static std::uint64_t nanoseconds();

  static Vector load_weak(const Vector* from);
  static std::uint32_t load_weak(const std::uint32_t* from);
  static void store_weak(Vector* to, Vector value);
  static void store_weak(std::uint32_t* to, std::uint32_t value);
  static Packet load_relaxed(const Packet* from);
  static void store_relaxed(Packet* to, Packet packet);
  static std::uint32_t load_relaxed(const std::uint32_t* from);
  static void store_relaxed(std::uint32_t* to, std::uint32_t value);
  static std::uint32_t load_acquire(const std::uint32_t* from);
  static void store_release(std::uint32_t* to, std::uint32_t value);

 private:
  static void load_once(const void* code);
  static void enqueue(std::function<void()> body, unsigned grid, cudaStream_t stream);
};
