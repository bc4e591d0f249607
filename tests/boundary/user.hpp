#pragma once

// A user's header, which names every public type and includes nothing else.

#include <nccl_cpp/fwd.hpp>

namespace nc = nccl_cpp;

template <class... Types>
struct List {};

using PublicTypes =
    List<nc::Linked, nc::Dynamic, nc::Host, nc::Communicator<>, nc::Reformed<nc::Host>, nc::Group<>,
         nc::Graph<>, nc::Stream<>, nc::Event<>, nc::Buffer<int>, nc::Buckets<int>, nc::Fused<>,
         nc::Registration<>, nc::Window<int>, nc::DeviceCommunicator<>, nc::Span<int>,
         nc::DynamicSpan, nc::Strided<int>, nc::StreamRef, nc::Parts, nc::Reduction,
         nc::PreMulSum<int>, nc::DataTypeOf<int>, nc::UniqueId, nc::Peer, nc::Mesh<>, nc::MeshAxis,
         nc::Options, nc::CallConfig, nc::Profiler, nc::BucketOptions, nc::FusedOptions,
         nc::CallSite, nc::RecordedCall, nc::MemoryStats, nc::Version, nc::BufferKind,
         nc::StreamKind, nc::Feature, nc::HostFault, nc::HostStats, nc::Wire, nc::Error,
         nc::InvalidArgument, nc::Unsupported, nc::Timeout, nc::Mismatch, nc::RankDied,
         nc::SymmetricBuffer<int>, nc::LowLatency<>, nc::LowLatencyOptions>;

/// Each type is in this function's symbol, so it links only if both files mean the same types.
bool takes(PublicTypes types);

bool holds_on_ranks(int count, bool (*test)(const nc::Communicator<nc::Host>&));
int size_of(const nc::Communicator<nc::Host>& comm);
