#pragma once

#include <mpi.h>

#include <optional>
#include <type_traits>

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/call/mpi.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// A communicator with the ranks of `comm`, all of which call this. The nth of them on a machine
/// takes its nth GPU, and selects it. MPI is used only during this call, and only on this thread.
template <class B = Linked>
Communicator<B> from_mpi(MPI_Comm comm, const Options& options = {},
                         CallSite site = CallSite::current()) {
  return detail::start_from_mpi<B>(comm, std::nullopt, options, site);
}

/// The same on a given device, for an `MPI_Comm` that has only some of a machine's ranks.
template <class B = Linked, class Device, std::enable_if_t<std::is_integral_v<Device>, int> = 0>
Communicator<B> from_mpi(MPI_Comm comm, Device device, const Options& options = {},
                         CallSite site = CallSite::current()) {
  return detail::start_from_mpi<B>(comm, static_cast<int>(device), options, site);
}

NCCL_CPP_DETAIL_END_NAMESPACE
