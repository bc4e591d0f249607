// The names that need no rank: features, versions, settings, errors, views and element types.

#include <chrono>
#include <cstdint>
#include <nccl_cpp/kernels.cuh>
#include <string>
#include <type_traits>
#include <utility>

#include "ranks.hpp"

namespace {

struct Metres {
  float length;
};
enum class Token : std::int32_t {};
struct Unknown {};

}  // namespace

// Users specialise it by its qualified name, and from inside the namespace.
template <>
struct nccl_cpp::DataTypeOf<Metres> {
  static constexpr ncclDataType_t value = ncclFloat;
};
namespace nccl_cpp {
template <class T>
struct DataTypeOf<T, std::enable_if_t<std::is_same_v<T, Token>>> {
  static constexpr ncclDataType_t value = ncclInt32;
};
}  // namespace nccl_cpp

namespace {

static_assert(nc::has_data_type_v<Metres> && !nc::has_data_type_v<Unknown>);
static_assert(nc::data_type_v<Metres> == ncclFloat && nc::data_type_v<Token> == ncclInt32);
static_assert(nc::data_type_v<const double> == ncclDouble);
static_assert(nc::DataTypeOf<Metres>::value == ncclFloat);

template <class... T>
constexpr bool are_owners = ((std::is_default_constructible_v<T> &&
                              std::is_nothrow_move_constructible_v<T> &&
                              std::is_move_assignable_v<T> &&
                              !std::is_copy_constructible_v<T>)&&...);
static_assert(are_owners<Comm, Stream, Ints, nc::Event<nc::Host>, nc::Graph<nc::Host>,
                         nc::Buckets<int, nc::Host>, nc::Fused<nc::Host>,
                         nc::Registration<nc::Host>, nc::Window<int, nc::Host>>);
static_assert(!std::is_move_constructible_v<nc::Group<nc::Host>>);

// The backend is `Linked` wherever none is named or implied.
template <template <class...> class Template, class... T>
constexpr bool is_linked = std::is_same_v<Template<T...>, Template<T..., nc::Linked>>;
static_assert(is_linked<nc::Communicator> && is_linked<nc::Stream> && is_linked<nc::Event> &&
              is_linked<nc::Group> && is_linked<nc::Graph> && is_linked<nc::Fused> &&
              is_linked<nc::Registration> && is_linked<nc::Buffer, int> &&
              is_linked<nc::Buckets, int> && is_linked<nc::Window, int>);
static_assert(std::is_same_v<decltype(nc::Stream(0)), nc::Stream<>>);
static_assert(std::is_same_v<decltype(nc::Event(0)), nc::Event<>>);
static_assert(std::is_same_v<decltype(nc::from_launcher()), nc::Communicator<>>);
static_assert(std::is_same_v<decltype(nc::from_store(0, 1, 0, {}, {})), nc::Communicator<>>);
static_assert(std::is_same_v<decltype(nc::UniqueId::create()), nc::UniqueId>);

struct FeatureNames {
  nc::Feature feature;
  bool constant;
  int macro;
  const char* text;
};

constexpr std::array<FeatureNames, 35> feature_names{{
    {nc::Feature::groups, nc::features::groups, NCCL_CPP_HAS_GROUPS, "groups"},
    {nc::Feature::unsigned_types, nc::features::unsigned_types, NCCL_CPP_HAS_UNSIGNED_TYPES,
     "unsigned_types"},
    {nc::Feature::native_broadcast, nc::features::native_broadcast, NCCL_CPP_HAS_NATIVE_BROADCAST,
     "native_broadcast"},
    {nc::Feature::abort, nc::features::abort, NCCL_CPP_HAS_ABORT, "abort"},
    {nc::Feature::async_errors, nc::features::async_errors, NCCL_CPP_HAS_ASYNC_ERRORS,
     "async_errors"},
    {nc::Feature::send_recv, nc::features::send_recv, NCCL_CPP_HAS_SEND_RECV, "send_recv"},
    {nc::Feature::repeated_transfers, nc::features::repeated_transfers,
     NCCL_CPP_HAS_REPEATED_TRANSFERS, "repeated_transfers"},
    {nc::Feature::avg, nc::features::avg, NCCL_CPP_HAS_AVG, "avg"},
    {nc::Feature::bfloat16, nc::features::bfloat16, NCCL_CPP_HAS_BFLOAT16, "bfloat16"},
    {nc::Feature::last_error, nc::features::last_error, NCCL_CPP_HAS_LAST_ERROR, "last_error"},
    {nc::Feature::group_streams, nc::features::group_streams, NCCL_CPP_HAS_GROUP_STREAMS,
     "group_streams"},
    {nc::Feature::non_blocking, nc::features::non_blocking, NCCL_CPP_HAS_NON_BLOCKING,
     "non_blocking"},
    {nc::Feature::kernel_options, nc::features::kernel_options, NCCL_CPP_HAS_KERNEL_OPTIONS,
     "kernel_options"},
    {nc::Feature::net_name, nc::features::net_name, NCCL_CPP_HAS_NET_NAME, "net_name"},
    {nc::Feature::interrupt, nc::features::interrupt, NCCL_CPP_HAS_INTERRUPT, "interrupt"},
    {nc::Feature::fp8, nc::features::fp8, NCCL_CPP_HAS_FP8, "fp8"},
    {nc::Feature::traffic_class, nc::features::traffic_class, NCCL_CPP_HAS_TRAFFIC_CLASS,
     "traffic_class"},
    {nc::Feature::comm_name, nc::features::comm_name, NCCL_CPP_HAS_COMM_NAME, "comm_name"},
    {nc::Feature::native_gather, nc::features::native_gather, NCCL_CPP_HAS_NATIVE_GATHER,
     "native_gather"},
    {nc::Feature::split, nc::features::split, NCCL_CPP_HAS_SPLIT, "split"},
    {nc::Feature::shrink, nc::features::shrink, NCCL_CPP_HAS_SHRINK, "shrink"},
    {nc::Feature::revoke, nc::features::revoke, NCCL_CPP_HAS_REVOKE, "revoke"},
    {nc::Feature::grow, nc::features::grow, NCCL_CPP_HAS_GROW, "grow"},
    {nc::Feature::pre_mul_sum, nc::features::pre_mul_sum, NCCL_CPP_HAS_PRE_MUL_SUM, "pre_mul_sum"},
    {nc::Feature::registration, nc::features::registration, NCCL_CPP_HAS_REGISTRATION,
     "registration"},
    {nc::Feature::estimates, nc::features::estimates, NCCL_CPP_HAS_ESTIMATES, "estimates"},
    {nc::Feature::scalable_init, nc::features::scalable_init, NCCL_CPP_HAS_SCALABLE_INIT,
     "scalable_init"},
    {nc::Feature::windows, nc::features::windows, NCCL_CPP_HAS_WINDOWS, "windows"},
    {nc::Feature::one_sided, nc::features::one_sided, NCCL_CPP_HAS_ONE_SIDED, "one_sided"},
    {nc::Feature::device_api, nc::features::device_api, NCCL_CPP_HAS_DEVICE_API, "device_api"},
    {nc::Feature::suspend, nc::features::suspend, NCCL_CPP_HAS_SUSPEND, "suspend"},
    {nc::Feature::parameters, nc::features::parameters, NCCL_CPP_HAS_PARAMETERS, "parameters"},
    {nc::Feature::call_config, nc::features::call_config, NCCL_CPP_HAS_CALL_CONFIG, "call_config"},
    {nc::Feature::encryption, nc::features::encryption, NCCL_CPP_HAS_ENCRYPTION, "encryption"},
    {nc::Feature::graphs, nc::features::graphs, NCCL_CPP_HAS_GRAPHS, "graphs"},
}};

void test_features() {
  static_assert(nc::all_features.size() >= feature_names.size());
  for (std::size_t i = 0; i < feature_names.size(); ++i) {
    const FeatureNames& names = feature_names[i];
    CHECK(nc::all_features[i] == names.feature && static_cast<std::size_t>(names.feature) == i);
    CHECK(static_cast<int>(names.constant) == names.macro);
    CHECK(nc::to_string(names.feature) == names.text);
  }
  CHECK(nc::supports<nc::Host>(nc::Feature::send_recv));
  CHECK(nc::device_count<nc::Host>() == 4);
}

void test_versions() {
  constexpr nc::Version older{2, 8, 4};
  constexpr nc::Version newer = nc::Version::from_code(22803);
  static_assert(newer.major == 2 && newer.minor == 28 && newer.patch == 3);
  static_assert(older < newer && older <= newer && newer > older && newer >= older);
  static_assert(older == nc::Version::from_code(2804) && older != newer);
  static_assert(nc::header_version == nc::Version{NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH});
  CHECK(to_string(newer) == "2.28.3");
}

void ignore_text(const char* /*text*/) {}
void ignore_end() {}
void ignore_error(const nc::Error& /*error*/) {}

// C++17 has no designated initialisers, so programs rely on the order of these fields.
void test_option_order() {
  const nc::Profiler profiler{ignore_text, ignore_end};
  // clang-format off
  const nc::Options o{std::chrono::seconds(7), 1, 2, 3, "net", 4, "name", false, true,
                      ignore_error, false, profiler, true, false, true, 5, 6, 7, false, 8, 9, 10,
                      11, true, 12, false, 13, 14};
  // clang-format on
  CHECK(o.timeout.count() == 7 && o.min_ctas == 1 && o.max_ctas == 2 && o.cga_cluster_size == 3);
  CHECK(o.net_name == "net" && o.traffic_class == 4 && o.comm_name == "name");
  CHECK(!o.blocking.value() && o.watchdog && o.watchdog_handler && !o.checked);
  CHECK(o.profiler.begin == ignore_text && o.profiler.end == ignore_end);
  CHECK(o.split_share.value() && !o.shrink_share.value() && o.collnet_enable.value());
  CHECK(o.cta_policy == 5 && o.nvls_ctas == 6 && o.channels_per_net_peer == 7);
  CHECK(!o.nvlink_centric_sched.value() && o.graph_usage_mode == 8 && o.rma_contexts == 9);
  CHECK(o.max_p2p_peers == 10 && o.graph_stream_ordering == 11 && o.launch_order_implicit.value());
  CHECK(o.rma_signals == 12 && !o.rma_eager_init.value() && o.host_cft_mode == 13);
  CHECK(o.nvls_host_mode == 14);
  const nc::Options brief{std::chrono::milliseconds(500)};
  CHECK(brief.timeout.count() == 0.5 && !brief.min_ctas && !brief.watchdog && !brief.checked);
}

void test_field_order() {
  int extension = 0;
  const nc::CallConfig c{1, 2, 3, 4, 5, "ring", false, 6, nullptr, &extension};
  CHECK(c.min_ctas == 1 && c.max_ctas == 2 && c.nvls_ctas == 3 && c.cga_cluster_size == 4);
  CHECK(c.cta_policy == 5 && c.algorithms == "ring" && !c.force_algorithms);
  CHECK(c.profiler_tag == 6 && c.launch_event == nullptr && c.extensions == &extension);
  CHECK(nc::CallConfig().force_algorithms);

  constexpr nc::FusedOptions fused{1, 2, 0.5, nc::Wire::half};
  static_assert(fused.scratch_bytes == 1 && fused.direct_bytes == 2 && fused.scale == 0.5);
  static_assert(fused.wire == nc::Wire::half && fused.wire != nc::Wire::bfloat16);
  static_assert(nc::FusedOptions().wire == nc::Wire::float32);

  constexpr nc::BucketOptions buckets{1, 2, false};
  static_assert(buckets.bucket_bytes == 1 && buckets.alignment == 2 && !buckets.registered);

  constexpr nc::MemoryStats stats{1, 2, 3, true};
  static_assert(stats.total == 1 && stats.suspendable == 2 && stats.persistent == 3);
  static_assert(stats.is_suspended);

  const nc::Peer peer{1, 2, 3};
  const nc::Peer plain = 4;
  CHECK(peer.rank == 1 && peer.signal == 2 && peer.context == 3);
  CHECK(plain.rank == 4 && plain.signal == 0 && plain.context == 0);

  const nc::RecordedCall call{"all_reduce", 17, 1024, "float", "sum", -1, -2, -3, "train.cpp", 88};
  CHECK(call.operation == "all_reduce" && call.number == 17 && call.count == 1024);
  CHECK(call.type == "float" && call.reduction == "sum" && call.file == "train.cpp");
  CHECK(call.root == -1 && call.to == -2 && call.from == -3 && call.line == 88);
  CHECK(nc::to_string(call) == "all_reduce #17 of 1024 x float, sum (train.cpp:88)");
}

template <class... T>
constexpr bool are_errors =
    ((std::is_base_of_v<nc::Error, T> &&
      std::is_constructible_v<T, std::string, ncclResult_t, cudaError_t>)&&...);

void test_errors() {
  static_assert(are_errors<nc::InvalidArgument, nc::Unsupported, nc::Timeout, nc::Mismatch>);
  static_assert(std::is_base_of_v<std::runtime_error, nc::Error>);
  static_assert(std::is_base_of_v<std::runtime_error, nc::RankDied>);
  static_assert(!std::is_base_of_v<nc::Error, nc::RankDied>);
  const nc::Error error("text", ncclSystemError, cudaErrorInvalidValue);
  CHECK(error.what() == std::string("text") && error.nccl_result() == ncclSystemError);
  CHECK(error.cuda_result() == cudaErrorInvalidValue);
  CHECK(nc::Timeout("text").nccl_result() == ncclSuccess);

  CHECK(nc::CallSite::current().line == __LINE__);
  constexpr nc::CallSite site{"caller.cpp", 12};
  CHECK(site.file == std::string("caller.cpp") && site.line == 12);
  std::string message;
  try {
    static_cast<void>(nc::Span<int>().subspan(0, 1, site));
  } catch (const nc::InvalidArgument& refusal) {
    message = refusal.what();
  }
  CHECK(message.find("caller.cpp:12") != std::string::npos);
}

void test_views() {
  std::array<int, 4> memory{};
  const nc::Span span(memory.data(), memory.size());
  const nc::Span<const int> constant = span;
  static_assert(std::is_same_v<decltype(span), const nc::Span<int>>);
  static_assert(std::is_same_v<nc::Span<const int>::element_type, const int>);
  static_assert(std::is_same_v<nc::Span<const int>::value_type, int>);
  CHECK(constant.data() == memory.data() && span.size() == 4 && !span.empty());
  CHECK(span.subspan(1, 2).data() == &memory[1] && nc::single(&memory[2]).size() == 1);

  const nc::DynamicSpan any_type(memory.data(), 4, ncclInt32);
  CHECK(any_type.data() == memory.data() && any_type.size() == 4 && !any_type.empty());
  CHECK(any_type.element_size() == 4 && any_type.type() == ncclInt32);
  CHECK(any_type.subspan(1, 2).data() == &memory[1]);
  CHECK(nc::DynamicSpan(constant.data(), 2, ncclDouble).element_size() == 8);
  CHECK(nc::DynamicSpan().empty() && nc::DynamicSpan(nullptr, 0, ncclFloat).empty());
}

void test_parts() {
  const nc::Parts packed(Values{2, 3});
  CHECK(packed.ranks() == 2 && packed.count(1) == 3 && packed.offset(1) == 2);
  CHECK(nc::Parts::at({2, 3}, {5, 0}).extent() == 7);
  CHECK(nc::split_evenly(5, 2).count(0) == 3);
}

void test_reduction_names() {
  constexpr nc::Reduction chosen = nc::max;
  CHECK(chosen == nc::Reduction(ncclMax) && chosen != nc::Reduction(nc::min));
  CHECK(chosen.name() == std::string("max"));
}

void test_ids() {
  static_assert(std::is_trivially_copyable_v<nc::UniqueId>);
  const nc::UniqueId id = nc::UniqueId::create<nc::Host>();
  const nc::UniqueId::Bytes bytes = id.to_bytes();
  CHECK(id && !nc::UniqueId() && id != nc::UniqueId());
  CHECK(nc::UniqueId::from_bytes(bytes) == id && nc::UniqueId(id.native_handle()) == id);
}

}  // namespace

void test_values() {
  test_features();
  test_versions();
  test_option_order();
  test_field_order();
  test_errors();
  test_views();
  test_parts();
  test_reduction_names();
  test_ids();
}
