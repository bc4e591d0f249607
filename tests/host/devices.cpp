// What belongs to one device: events, memory and pools. A machine with one GPU hides these rules.

#include <future>
#include <nccl_cpp/detail/backend/device_selection.hpp>
#include <nccl_cpp/host.hpp>

#include "support/harness.hpp"

namespace {

/// One int from the pool of the stream's device.
int* pooled_int(const Stream& stream, int value) {
  const nc::detail::DeviceGuard guard(*tested_backend(), stream.device());
  auto* data =
      static_cast<int*>(tested_backend()->allocate_async(sizeof(int), stream.native_handle()));
  nc::detail::BackendOf<nc::Host>::get().enqueue(stream.native_handle(), [=] { *data = value; });
  return data;
}

void free_pooled(int* data, const Stream& stream) {
  tested_backend()->deallocate_async(data, stream.native_handle());
}

/// Sums an int from the pool of `first` with a `Buffer` on `second`.
int sum_with_pool(int first, int second) {
  const auto comms = Comm::for_devices({first, second});
  const Stream own(first);
  const Stream other(second);
  int* pooled = pooled_int(own, 1);
  const std::shared_ptr<int> frees(pooled, [&](int* data) { free_pooled(data, own); });
  auto plain = buffer_of({2}, comms[1], other);
  {
    const Group group;
    nc::all_reduce(comms[0], nc::single(pooled), nc::sum, own);
    nc::all_reduce(comms[1], plain, nc::sum, other);
  }
  comms[0].wait(own);
  return plain.to_vector(other)[0];
}

}  // namespace

TEST_CASE("an event is recorded only by a stream of its device") {
  const Stream own(0);
  const Stream other(1);
  Event event(0);
  expect_throws<nc::Error>({"the stream is on device 1", "the event is on device 0"},
                           [&] { event.record(other.native_handle()); });
  event.record(own.native_handle());
  other.wait_event(event);
  CHECK_NOTHROW(other.synchronize());
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("an event is captured only from a stream of its device") {
  const Stream stream(1);
  Event event(0);
  tested_backend()->begin_capture(stream.native_handle());
  CHECK_THROWS_AS(tested_backend()->record_event(event.native_handle(), stream.native_handle()),
                  nc::detail::Fault);
  tested_backend()->end_capture(stream.native_handle(), false);
}
#endif

TEST_CASE("the time between events needs both on one device") {
  const auto passed = [](int device) {
    const Stream stream(device);
    Event event(device);
    event.record(stream);
    event.synchronize();
    return event;
  };
  const Event start = passed(0);
  CHECK(passed(0).since(start).count() >= 0);
  expect_throws<nc::Error>({"the events are on devices 0 and 1"},
                           [&] { static_cast<void>(passed(1).since(start)); });
}

TEST_CASE("another device's Buffer is refused behind a raw pointer") {
  AllRanks ranks;
  const Comm& comm = ranks.comms[0];
  const Stream& stream = ranks.streams[0];
  const nc::Span<int> foreign(ranks.data[1].data(), 1);
  expect_refusal({"the input is on device 1, not on device 0"},
                 [&] { nc::all_reduce(comm, foreign, ranks.data[0], nc::sum, stream); });
  expect_refusal({"the output is on device 1, not on device 0"},
                 [&] { nc::recv(comm, foreign, 1, stream); });
  ranks.sum_data();
  CHECK(ranks.values() == ranks.summed());

  std::vector<std::size_t> counts(ranks.comms.size());
  counts[1] = 1;
  expect_throws<nc::Error>({"is on device 1, not on device 0"}, [&] {
    nc::all_gather_v(comm, nc::Span<int>(), foreign, counts, stream);
  });
}

TEST_CASE("a peer on another device needs access to the pool") {
  // A pool stays shared, so each run of this test takes new devices.
  static int device = 5000;
  const int first = device++;
  const int second = device++;
  CHECK(sum_with_pool(first, first) == 3);
  tested_backend()->share_pool(second, first);
  expect_throws<nc::Error>(
      {"from the pool of device " + std::to_string(first),
       "device " + std::to_string(second) + " has no access", "all_reduce of 1 x int32"},
      [&] { sum_with_pool(first, second); });
  tested_backend()->share_pool(first, second);
  CHECK(sum_with_pool(first, second) == 3);
}

TEST_CASE("a transfer needs access to the pool for its peer alone") {
  const auto comms = Comm::for_devices({6000, 6001, 6002});
  const Stream stream(6000);
  int* pooled = pooled_int(stream, 7);
  tested_backend()->share_pool(6000, 6001);
  const auto send_to = [&](int peer) {
    const Comm& receiver = comms[static_cast<std::size_t>(peer)];
    const Stream other(receiver);
    Buffer<int> data(1, receiver);
    Group group;
    nc::send(comms[0], nc::single(pooled), peer, stream);
    nc::recv(receiver, data, 0, other);
    group.end();
    return data.to_vector(other)[0];
  };
  CHECK(send_to(1) == 7);
  expect_throws<nc::Error>({"device 6002 has no access"}, [&] { send_to(2); });
  free_pooled(pooled, stream);
  for (const Comm& comm : comms) comm.abort();
}

TEST_CASE("pool memory is freed in the order of its stream") {
  auto& host = nc::detail::BackendOf<nc::Host>::get();
  const Stream owner(0);
  const Stream unordered(0);
  std::promise<void> owner_may_go;
  std::promise<void> is_freed;
  int* data = pooled_int(owner, 5);
  int before = 0;
  int after = 0;
  host.enqueue(owner.native_handle(), [&, go = owner_may_go.get_future()] {
    go.wait();
    before = *data;
  });
  host.enqueue(unordered.native_handle(), [&, go = is_freed.get_future()] {
    go.wait();
    after = *data;
  });
  free_pooled(data, owner);
  owner_may_go.set_value();
  owner.synchronize();
  is_freed.set_value();
  unordered.synchronize();
  CHECK(before == 5);
  CHECK(static_cast<unsigned>(after) == 0xDDDDDDDD);
}

TEST_CASE("pool memory is allocated in the order of its stream") {
  const Stream owner(0);
  std::promise<void> go;
  nc::detail::BackendOf<nc::Host>::get().enqueue(owner.native_handle(),
                                                 [started = go.get_future()] { started.wait(); });
  auto* data =
      static_cast<unsigned*>(tested_backend()->allocate_async(sizeof(int), owner.native_handle()));
  *data = 5;
  go.set_value();
  owner.synchronize();
  CHECK(*data == 0xCDCDCDCD);
  tested_backend()->deallocate_async(data, owner.native_handle());
}

TEST_CASE("pinned memory outlives its free under the work of any device") {
  const nc::Stream<nc::Host> stream(3);
  std::promise<void> go;
  auto* data = static_cast<int*>(tested_backend()->allocate_pinned(sizeof(int)));
  *data = 5;
  int seen = 0;
  stream.enqueue([&, started = go.get_future()] {
    started.wait();
    seen = *data;
  });
  tested_backend()->deallocate_pinned(data);
  go.set_value();
  stream.synchronize();
  CHECK(seen == 5);
}
