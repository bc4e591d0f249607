// Buffers, streams and events, and the classes that plan, register or share memory.

#include <nccl_cpp/device.hpp>
#include <nccl_cpp/kernels.cuh>
#include <type_traits>
#include <utility>

#include "ranks.hpp"

namespace {

void test_buffers(Comm& comm, const Stream& stream) {
  static_assert(std::is_same_v<Ints::value_type, int> && std::is_same_v<Ints::Backend, nc::Host>);
  Ints buffer(3, comm.device());
  const Ints& constant = buffer;
  CHECK(buffer && !Ints() && buffer.size() == 3 && buffer.device() == comm.device());
  CHECK(buffer.kind() == nc::BufferKind::cuda && constant.data() == buffer.data());
  CHECK(buffer.subspan(1, 2).data() == constant.subspan(1, 1).data());
  const nc::Span view(buffer);
  static_assert(std::is_same_v<decltype(view), const nc::Span<int>>);
  CHECK(view.data() == buffer.data() && view.size() == 3);
  buffer.copy_from({1, 2, 3}, stream);
  CHECK(buffer.to_vector(stream) == Values{1, 2, 3});
  buffer.clear(stream);
  CHECK(buffer.to_vector(stream) == Values{0, 0, 0});
}

struct ForeignStream {
  cudaStream_t handle;
  cudaStream_t get() const { return handle; }
};

void test_streams(Comm& comm, const Stream& stream) {
  const nc::Stream other(comm, -1, nc::StreamKind::blocking);
  nc::Event start(comm);
  nc::Event<nc::Host> end(comm.device(), cudaEventDefault);
  CHECK(other && other.device() == comm.device() && !Stream());
  CHECK(Stream(comm.device(), 0, nc::StreamKind::non_blocking).native_handle() != nullptr);
  CHECK(start && start.native_handle() != nullptr && start.device() == comm.device());

  int value = 1;
  start.record(stream);
  stream.enqueue([&] { value += 2; });
  end.record(stream);
  other.wait_event(end);
  other.enqueue([&] { value *= 2; });
  other.synchronize();
  end.synchronize();
  CHECK(value == 6 && end.ready() && end.since(start).count() >= 0);

  cudaStream_t handle = stream.native_handle();
  CHECK(nc::StreamRef(stream).native_handle() == handle);
  CHECK(nc::StreamRef(handle).native_handle() == handle);
  CHECK(nc::StreamRef(ForeignStream{handle}).native_handle() == handle);
  // On `Host` only a `Stream` can make a handle, and it never gives that up.
  CHECK_THROWS(nc::InvalidArgument, Stream::adopt(nullptr, comm));
}

void test_buckets(Comm& comm, const Stream& stream) {
  using Buckets = nc::Buckets<int, nc::Host>;
  static_assert(std::is_same_v<Buckets::value_type, int>);
  static_assert(std::is_same_v<Buckets::Backend, nc::Host>);
  Buckets buckets(comm, {1, 2}, nc::BucketOptions{4, 4, false});
  const Buckets& constant = buckets;
  CHECK(buckets && buckets.tensor_count() == 2 && buckets.bucket_count() == 2);
  CHECK(buckets.size() == 3 && buckets.device() == comm.device());
  CHECK(buckets.kind() == nc::BufferKind::cuda && buckets.data() == constant.data());
  CHECK(buckets.tensor(1).size() == 2 && constant.tensor(0).size() == 1);

  buckets.copy_from(0, {1}, stream);
  buckets.copy_from(1, Values{2, 3}, stream);
  buckets.start(nc::sum);
  buckets.ready(1, stream);
  buckets.finish(stream);
  CHECK(buckets.to_vector(0, stream) == Values{2} && buckets.to_vector(1, stream) == Values{4, 6});
  buckets.start(nc::sum);
  buckets.cancel(stream);
  nc::all_reduce(comm, buckets, nc::sum, stream);
  CHECK(buckets.to_vector(0, stream) == Values{4});
  buckets.clear(stream);
  CHECK(buckets.to_vector(0, stream) == Values{0});
}

void test_plans(Comm& comm, const Stream& stream) {
  std::vector<Ints> tensors;
  tensors.push_back(filled(comm, {comm.rank()}, stream));
  tensors.push_back(filled(comm, {2, 3}, stream));
  nc::Fused all(comm, tensors);
  CHECK(all && all.scratch_bytes() > 0);
  nc::broadcast(comm, all, 1, stream);
  nc::all_reduce(comm, all, nc::sum, stream);
  CHECK(tensors[0].to_vector(stream) == Values{2} && tensors[1].to_vector(stream) == Values{4, 6});

  nc::Buffer<float, nc::Host> weight(1, comm);
  weight.copy_from({3.0F}, stream);
  nc::Fused listed(comm, {weight}, nc::FusedOptions{});
  listed.set_scale(0.25);
  nc::all_reduce(comm, listed, nc::sum, stream);
  CHECK(weight.to_vector(stream)[0] == 1.5F);
}

void test_windows([[maybe_unused]] Comm& comm, [[maybe_unused]] const Stream& stream) {
#if NCCL_CPP_HAS_REGISTRATION
  Ints memory(2, comm, nc::BufferKind::nccl);
  CHECK(memory.kind() == nc::BufferKind::nccl && nc::Registration(comm, memory));
#endif
#if NCCL_CPP_HAS_WINDOWS
  memory.copy_from({comm.rank() + 5, 0}, stream);
  const nc::Window window(comm, memory, NCCL_WIN_COLL_SYMMETRIC);
  CHECK(window && window.is_granted() && window.native_handle() != nullptr);
  CHECK(window.span().data() == memory.data() && window.size(1) == 2);
#endif
#if NCCL_CPP_HAS_ONE_SIDED
  const int other = 1 - comm.rank();
  CHECK(window.peer_data(comm.rank()) == memory.data());
  nc::put(comm, memory.subspan(0, 1), window, 1, other, stream);
  nc::signal(comm, nc::Peer(other), stream);
  nc::wait_signal(comm, other, 2, stream);
  CHECK(memory.to_vector(stream)[1] == other + 5);
  nc::barrier(comm, stream);
#endif
#if NCCL_CPP_HAS_SUSPEND
  nc::suspend(comm);
  CHECK(nc::memory_stats(comm).is_suspended);
  nc::resume(comm);
  CHECK(!nc::memory_stats(comm).is_suspended);
#endif
}

void test_several_ranks() {
  const std::vector<Comm> comms = Comm::for_devices({0, 1});
#if NCCL_CPP_HAS_WINDOWS
  std::vector<Ints> memories;
  memories.emplace_back(1U, comms[0], nc::BufferKind::nccl);
  memories.emplace_back(2U, comms[1], nc::BufferKind::nccl);
  CHECK(nc::Window<int, nc::Host>::for_ranks(comms, memories)[0].size(1) == 2);
#endif
#if NCCL_CPP_HAS_SUSPEND
  nc::suspend(comms);
  CHECK(nc::memory_stats(comms[1]).is_suspended);
  nc::resume(comms);
  CHECK(!nc::memory_stats(comms[1]).is_suspended);
#endif
#if NCCL_CPP_HAS_DEVICE_API
  // `Host` has no device API, so all that it can show is the refusals.
  using DeviceCommunicator = nc::DeviceCommunicator<nc::Host>;
  static_assert(std::is_same_v<nc::DeviceCommunicator<>, nc::DeviceCommunicator<nc::Linked>>);
  const ncclDevCommRequirements_t requirements{};
  CHECK_THROWS(nc::Unsupported, nc::properties(comms[0]).deviceApiSupport);
  CHECK_THROWS(nc::Unsupported, nc::DeviceCommunicator(comms[0], requirements));
  CHECK_THROWS(nc::Unsupported, DeviceCommunicator::for_ranks(comms, requirements));
  CHECK(!DeviceCommunicator());
  CHECK_THROWS(nc::InvalidArgument, DeviceCommunicator().native_handle());
#endif
}

}  // namespace

void test_memory() {
  on_two_ranks(test_buffers);
  on_two_ranks(test_streams);
  on_two_ranks(test_buckets);
  on_two_ranks(test_plans);
  on_two_ranks(test_windows);
  test_several_ranks();
}
