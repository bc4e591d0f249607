#pragma once

#include "nccl_cpp/detail/base/push_macros.hpp"

#include <cstdint>

#include "nccl_cpp/declarations.hpp"

// Declares every public type, for headers that only name them.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE

struct Dynamic;
struct FusedOptions;
struct HostStats;
struct LowLatencyOptions;
enum class HostFault : std::uint8_t;
enum class Wire : std::uint8_t;

// The headers of these classes have the same lines, and a default argument may be given only once.
#ifndef NCCL_CPP_DETAIL_DECLARED_FUSED
#define NCCL_CPP_DETAIL_DECLARED_FUSED
template <class B = Linked>
class Fused;
#endif

#ifndef NCCL_CPP_DETAIL_DECLARED_LOW_LATENCY
#define NCCL_CPP_DETAIL_DECLARED_LOW_LATENCY
template <class B = Linked>
class LowLatency;
#endif

#ifndef NCCL_CPP_DETAIL_DECLARED_DEVICE_COMMUNICATOR
#define NCCL_CPP_DETAIL_DECLARED_DEVICE_COMMUNICATOR
template <class B = Linked>
class DeviceCommunicator;
#endif

NCCL_CPP_DETAIL_END_NAMESPACE

#include "nccl_cpp/detail/base/pop_macros.hpp"
